// Holds pi back until its snapshot is complete, so that pi can load while the snapshot is being taken.
// pibox then creates the file that PIBOX_GATE names.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const POLL_MS = 10;
const QUIET_MS = 2000;

async function wait(file, context) {
  const tell = (text, level) => (context.hasUI ? context.ui.notify(text, level) : process.stderr.write(`${text}\n`));
  for (let waited = 0; !fs.existsSync(file); waited += POLL_MS) {
    if (waited === QUIET_MS) tell("Waiting for pibox to finish its snapshot", "info");
    await sleep(POLL_MS);
  }
  const { warnings = [], is_protected = true } = JSON.parse(fs.readFileSync(file, "utf8") || "{}");
  fs.rmSync(file);
  for (const warning of warnings) tell(`warning: ${warning}`, "warning");
  const canAsk = context.hasUI && process.stdin.isTTY;
  if (!is_protected && canAsk && !(await context.ui.confirm("Continue without a snapshot?", warnings.join("\n")))) {
    process.kill(process.pid, "SIGTERM");
    await new Promise(() => {});
  }
}

export default function (pi) {
  const file = process.env.PIBOX_GATE;
  delete process.env.PIBOX_GATE; // neither /reload nor a child pi has anything to wait for
  let waiting;
  for (const event of file ? ["session_start", "user_bash", "tool_call"] : []) {
    pi.on(event, (_, context) => (waiting ??= wait(file, context)));
  }
}
