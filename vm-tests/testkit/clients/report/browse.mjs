// Usage: browse.mjs PAGE STEPS_JSON
// Opens a file in Chromium and takes the steps. Prints what they read, and everything that the
// page asked for, complained of or popped up.

import { execFileSync } from "node:child_process";
import process from "node:process";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

const [file, steps] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  // Chromium's sandbox refuses root.
  chromiumSandbox: process.getuid?.() !== 0,
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"],
});
const page = await browser.newPage();
page.setDefaultTimeout(120_000);
const url = pathToFileURL(file).href;

/** @type {string[]} */
const incidents = [];
page.on("request", (request) => request.url() !== url && incidents.push(`request ${request.url()}`));
page.on("console", (message) => incidents.push(`console ${message.text()}`));
page.on("pageerror", (error) => incidents.push(`error ${error.message}`));
page.on("dialog", (dialog) => {
  incidents.push(`dialog ${dialog.message()}`);
  return dialog.dismiss();
});

/** @type {Record<string, (first: string, second: string) => Promise<unknown>>} */
const actions = {
  click: (selector) => page.locator(selector).first().click(),
  fill: (selector, text) => page.fill(selector, text),
  select: (selector, value) => page.selectOption(selector, value),
  press: (key) => page.keyboard.press(key),
  type: (text) => page.keyboard.type(text),
  size: (width, height) => page.setViewportSize({ width: Number(width), height: Number(height) }),
  scheme: (name) => page.emulateMedia({ colorScheme: name === "dark" ? "dark" : "light" }),
  screenshot: async (path) => void (await page.screenshot({ path, fullPage: true })),
  texts: (selector) => page.locator(selector).allTextContents(),
  evaluate: (expression) => page.evaluate(expression),
};

await page.goto(url);
/** @type {Record<string, unknown>} */
const read = { incidents };
// A step is an action, its arguments and, after "as", a name for its result.
for (const step of JSON.parse(steps)) {
  const result = await actions[step[0]](step[1], step[2]);
  if (step.at(-2) === "as") read[step.at(-1)] = result;
}
await browser.close();
process.stdout.write(JSON.stringify(read));
