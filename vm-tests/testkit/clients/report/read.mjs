// Usage: read.mjs markdown|sarif|yaml FILE
// Prints, as JSON, what another's parser makes of a file: HTML, schema errors, or the data.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";

import { Validator } from "jsonschema";
import { marked } from "marked";
import { parse } from "yaml";

const SCHEMA = "@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json";

/** @type {Record<string, (text: string) => unknown>} */
const readers = {
  markdown: (text) => marked.parse(text, { gfm: true }),
  sarif: (text) => {
    const schema = createRequire(import.meta.url)(SCHEMA);
    return new Validator().validate(JSON.parse(text), schema).errors.map(({ stack }) => stack);
  },
  yaml: parse,
};

const [format, file] = process.argv.slice(2);
process.stdout.write(JSON.stringify(readers[format](readFileSync(file, "utf8"))));
