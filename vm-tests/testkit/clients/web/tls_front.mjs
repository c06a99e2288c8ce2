// Usage: tls_front.mjs KEY CERTIFICATE ADDRESS PORT
// Takes TLS off connections to ADDRESS:443, and passes each on to ADDRESS:PORT until its input ends.
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import process from "node:process";
import { createServer } from "node:tls";

const [key, cert, host, port] = process.argv.slice(2);
createServer({ key: readFileSync(key), cert: readFileSync(cert) }, (near) => {
  const far = connect(Number(port), host);
  near.on("error", () => far.destroy());
  far.on("error", () => near.destroy());
  near.pipe(far).pipe(near);
}).listen(443, host, () => process.stdout.write("ready\n"));
process.stdin.on("end", () => process.exit()).resume();
