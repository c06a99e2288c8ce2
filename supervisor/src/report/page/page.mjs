// Draws the report. Text enters the page only as text nodes, and long lists a part at a time.
/* global document, navigator, getSelection */

/**
 * @typedef {{concern: string, subject: string, advice: string, fix: string?}} Remedy
 * @typedef {Remedy & {server: string, action: string, detail: string?, tool: string?,
 *   rule: string?, count: number}} Finding
 * @typedef {{kind: string, time: number, text: string, label?: string, note?: string,
 *   verdict?: string, calls?: [number, string][], finding?: Remedy}} Row
 * @typedef {Record<string, number>} Counts
 * @typedef {{first: string[], has_more: boolean}} Names
 * @typedef {{runs: number, calls: number, policy: string?, trust: number?, counts: Counts,
 *   tools: Names, changed_files: Names, programs: Names, hosts: Names}} Server
 * @typedef {{job: string, is_job: boolean, command: string?, status: number?, started: string?, counts: Counts,
 *   unlisted: Counts, servers: Record<string, Server>, findings: Finding[]}} Summary
 * @typedef {{version: string, left_out: number, low_trust: number,
 *   concerns: [string, string][]}} About
 * @typedef {{server: string, title: string, time: number, rows: Row[], head?: Row, end?: Row,
 *   n?: number, concerns: string[], words?: string}} Entry A call, or a run outside its calls.
 */

const BARS = 96;
const GROUPS = { file: "Files", exec: "Programs", net: "Hosts", note: "Messages", tool: "Tools" };

const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
/** @type {{rows: Row[], summary: Summary, about: About}} */
const { rows, summary, about } = JSON.parse(byId("data").textContent ?? "");
const CONCERNS = about.concerns.map(([name]) => name);

const number = (/** @type {number} */ n) => n.toLocaleString("en");
const plural = (/** @type {number} */ n, /** @type {string} */ noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const stamp = (/** @type {number} */ time) => new Date(time).toISOString().replace("T", " ").slice(0, -1);

/** @param {string} name A tag and its classes, such as `p.soft`. @param {(Node|string|null|undefined|false)[]} children */
function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  for (const child of children) if (child) element.append(child);
  return element;
}

const tag = (/** @type {string} */ name, text = name) => make(`span.tag.${name}`, text);

/** @param {string} name @param {(Node|string)[]} label @param {() => void} action */
function button(name, label, action) {
  return Object.assign(make(`button${name}`, ...label), { onclick: action });
}

/** @template T @param {HTMLElement} parent @param {T[]} items @param {(item: T) => HTMLElement} draw @param {number} size */
function appendSome(parent, items, draw, size, from = 0) {
  const drawn = items.slice(from, from + size).map(draw);
  parent.append(...drawn);
  const left = items.length - from - size;
  if (left > 0) {
    const more = button(".more", [`Show more (${number(left)} left)`], () => {
      more.remove();
      const [first] = appendSome(parent, items, draw, Math.max(size, 100), from + size);
      const next = first.querySelector("summary") ?? Object.assign(first, { tabIndex: -1 });
      next.focus();
    });
    parent.append(more);
  }
  return drawn;
}

/** Gathers the rows, which come run by run, into entries in order of time. */
function gather() {
  /** @type {Entry[]} */
  const entries = [];
  /** @type {Map<number|undefined, Entry>} */
  let ofRun = new Map();
  let server = "";
  for (const row of rows) {
    if (row.kind === "start") [server, ofRun] = [row.label ?? "", new Map()];
    for (const [n, title] of row.calls ?? [/** @type {const} */ ([undefined, "start-up and idle"])]) {
      let entry = ofRun.get(n);
      if (!entry) {
        entry = { server, title, n, time: row.time, rows: [], concerns: [] };
        ofRun.set(n, entry);
        entries.push(entry);
      }
      if (row.kind === "start" || row.kind === "call") entry.head = row;
      else if (row.kind === "end" || row.kind === "result") entry.end = row;
      else entry.rows.push(row);
      const concern = row.finding?.concern;
      if (concern && !entry.concerns.includes(concern)) entry.concerns.push(concern);
    }
  }
  return entries.sort((a, b) => a.time - b.time);
}

/** Lower is graver. @param {(string|undefined)[]} concerns */
function rank(concerns) {
  const index = CONCERNS.findIndex((concern) => concerns.includes(concern));
  return index < 0 ? CONCERNS.length : index;
}

/** @param {Remedy} remedy */
function drawFix({ advice, fix }) {
  if (!fix) return make("p.fix", advice);
  const code = make("code", fix);
  const copy = button(".small", ["Copy"], async () => {
    try {
      await navigator.clipboard.writeText(fix);
      copy.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(code);
      copy.textContent = "Selected";
    }
  });
  return make("p.fix.line", make("span", advice), code, copy);
}

/** @param {Row} row */
function drawLeaf({ label, text, note, verdict, finding }) {
  const state = finding?.concern ?? verdict;
  const line = make("p.line", state && tag(state), make("span", label), make("code", text), make("span.soft", note));
  return make(`div.leaf.${state ?? "plain"}`, line, finding && drawFix(finding));
}

/** @param {Entry} entry */
function drawInside({ head, end, n, rows }) {
  const inside = make("div.inside");
  if (head) inside.append(drawLeaf({ ...head, label: n === undefined ? "command" : `call ${n}${head.text && " with"}` }));
  if (end?.finding) inside.append(drawLeaf(end));
  for (const [kind, title] of Object.entries(GROUPS)) {
    const leaves = rows.filter((row) => row.kind === kind);
    if (leaves.length === 0) continue;
    leaves.sort((a, b) => rank([a.finding?.concern]) - rank([b.finding?.concern]));
    const list = make("div");
    appendSome(list, leaves, drawLeaf, 50);
    inside.append(make("h3", `${title} (${number(leaves.length)})`), list);
  }
  if (rows.length === 0) inside.append(make("p.soft", "No file, program or host was recorded, beyond the runtime."));
  return inside;
}

/** @param {Entry} entry */
function drawEntry(entry) {
  const { server, title, time, head, end, concerns } = entry;
  const outcome = end?.label === "ok" ? "ok" : end?.label === "refused" ? "refused" : "plain";
  const touched = Object.entries({ file: "file", exec: "program", net: "host" }).flatMap(([kind, noun]) => {
    const targets = new Set(entry.rows.filter((row) => row.kind === kind).map((row) => row.text.replace(/ ×\d+$/, "")));
    return targets.size ? [plural(targets.size, noun)] : [];
  });
  const line = make(
    "summary",
    Object.assign(make("time", stamp(time).slice(11)), { title: `${stamp(time)} UTC` }),
    make("span.soft.column", server),
    make(entry.n === undefined ? "b.column.run" : "b.column", title),
    make("code", head?.text.slice(0, 300)),
    ...concerns.map((concern) => tag(concern)),
    make("span.soft", touched.join(", ")),
    make(`span.soft.toned.outcome.${outcome}`, end?.text ?? "no end recorded"),
  );
  const details = make("details.entry", line);
  line.addEventListener("click", () => details.append(drawInside(entry)), { once: true });
  return details;
}

/** @param {Entry} entry */
function wordsOf(entry) {
  const texts = [entry.head, ...entry.rows, entry.end].flatMap((row) => [row?.text, row?.note, row?.finding?.subject]);
  return (entry.words ??= [entry.server, entry.title, ...texts].join("\n").toLowerCase());
}

const byTime = gather();
const byGravity = [...byTime].sort((a, b) => rank(a.concerns) - rank(b.concerns));
const [from, until] = [byTime[0]?.time ?? 0, byTime.at(-1)?.time ?? 0];

/** @param {Entry[]} entries */
function drawChart(entries) {
  const bars = Array.from({ length: BARS }, () => ({ count: 0, gravest: CONCERNS.length }));
  for (const { time, concerns } of entries) {
    const bar = bars[Math.floor(((time - from) / (until - from + 1)) * BARS)];
    bar.count += 1;
    bar.gravest = Math.min(bar.gravest, rank(concerns));
  }
  const most = Math.max(...bars.map(({ count }) => count));
  const drawn = bars.map(({ count, gravest }) => {
    const bar = make(`span.${CONCERNS[gravest] ?? "plain"}`);
    bar.style.height = `${count && 15 + (85 * count) / most}%`;
    return bar;
  });
  byId("chart").replaceChildren(...drawn);
}

function drawTimeline() {
  const [search, server, concern, kind] = ["search", "server", "concern", "kind"].map((id) => byId(id).value);
  const wanted = search.trim().toLowerCase();
  const entries = (byId("order").value === "time" ? byTime : byGravity).filter(
    (entry) =>
      (!server || entry.server === server) &&
      (!concern || entry.concerns.includes(concern)) &&
      (!kind || entry.rows.some((row) => row.kind === kind)) &&
      (!wanted || wordsOf(entry).includes(wanted)),
  );
  byId("shown").textContent = `${number(entries.length)} of ${number(byTime.length)} calls and runs`;
  byId("timeline").replaceChildren(...(entries.length ? [] : [make("p.soft", "No call or run matches.")]));
  appendSome(byId("timeline"), entries, drawEntry, 100);
  drawChart(entries);
}

/** Sets these filters, clears the others, and goes to the timeline. @param {Record<string, string>} filters */
function show(filters) {
  for (const id of ["search", "server", "concern", "kind"]) byId(id).value = filters[id] ?? "";
  drawTimeline();
  byId("timeline-title").focus();
  byId("timeline-title").scrollIntoView();
}

/** @param {Finding} finding */
function drawFinding(finding) {
  const { concern, server, action, subject, detail, tool, rule, count } = finding;
  const facts = [server, tool && `in ${tool}`, rule && `rule ${rule}`, count > 1 && `×${number(count)}`];
  const line = make("p.line", tag(concern), make("span", action), make("b", make("code", subject)));
  line.append(make("span.soft", facts.filter(Boolean).join(" · ")));
  if (rows.some((row) => row.finding?.subject === subject)) {
    line.append(button(".small.end", ["Show in timeline"], () => show({ server, concern, search: subject })));
  }
  return make("div.finding", line, detail && make("p", make("code", detail)), drawFix(finding));
}

/** @param {[string, Server]} server */
function drawServer([id, { runs, calls, policy, trust, counts, ...did }]) {
  const level = make("span");
  level.style.width = `${(trust ?? 0) / 10}%`;
  const isLow = trust !== null && trust < about.low_trust;
  const score = make("span.end", `trust ${trust ?? "unknown"}${isLow ? " (low)" : ""}`);
  const tags = Object.entries(counts).map(([concern, count]) => tag(concern, `${number(count)} ${concern}`));
  const lists = { "Asked for": did.tools, Changed: did.changed_files, Ran: did.programs, Reached: did.hosts };
  const lines = Object.entries(lists)
    .filter(([, { first }]) => first.length > 0)
    .map(([verb, { first, has_more }]) => make("p", `${verb} `, make("code", first.join(", ")), has_more && " and more"));
  return make(
    "div.server",
    make("div.line", make("h3", id), score, make(`span.gauge.${isLow ? "blocked" : "ok"}`, level)),
    make("p.line", make("span.soft", `${plural(runs, "run")}, ${plural(calls, "call")}`), ...tags),
    make("details", make("summary.soft", "Policy and activity"), make("p", "Policy ", make("code", policy ?? "none")), ...lines),
  );
}

function drawTotals() {
  const calls = Object.values(summary.servers).reduce((sum, server) => sum + server.calls, 0);
  byId("totals").append(button("", [make("b", number(calls)), "calls"], () => show({})));
  for (const [concern, title] of about.concerns) {
    const count = summary.counts[concern] ?? 0;
    const total = button(count ? `.raised.${concern}` : "", [make("b", number(count)), concern], () => {
      // A damaged log, or a server that mcpbox never ran, is a finding with no entry.
      if (byTime.some((entry) => entry.concerns.includes(concern))) show({ concern });
      else byId("findings").scrollIntoView();
    });
    byId("totals").append(Object.assign(total, { title, disabled: count === 0 }));
    if (count) byId("concern").append(make("option", concern));
  }
}

function drawPage() {
  const { job, command, status, started, servers, findings, unlisted } = summary;
  document.title = `mcpbox report: ${job}`;
  byId("job").textContent = summary.is_job ? `Job ${job}` : job;
  const facts = [started, status !== null && `exit ${status}`].filter(Boolean).join(" · ");
  byId("about").append(...(command ? [make("code", command), " · "] : []), facts);
  drawTotals();

  appendSome(byId("servers"), Object.entries(servers), drawServer, 24);
  if (Object.keys(servers).length === 0) byId("servers").append("No MCP server was seen to start.");
  for (const value of Object.keys(servers)) byId("server").append(Object.assign(make("option", value), { value }));

  appendSome(byId("findings"), findings, drawFinding, 8);
  if (findings.length === 0) byId("findings").append(make("p.toned.ok", "No findings."));
  const others = Object.entries(unlisted).map(([concern, count]) => `${number(count)} ${concern}`);
  if (others.length) byId("unlisted").append(`Not listed here: another ${others.join(", ")}.`);

  if (byTime.length) [byId("from").textContent, byId("until").textContent] = [from, until].map((time) => stamp(time).slice(11));
  if (about.left_out) {
    const note = `The timeline had no room for ${plural(about.left_out, "record")}. The totals count them, and mcpbox log shows them.`;
    byId("filters").before(make("p.toned.lost", note));
  }
  byId("footer").append(`Written by mcpbox ${about.version}. Times are in UTC. Trust is out of 1,000, as it stood when this was written.`);
  byId("filters").oninput = drawTimeline;
  byId("filters").onsubmit = (event) => event.preventDefault();
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  };
  drawTimeline();
}

drawPage();
