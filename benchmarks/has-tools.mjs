// Ends pi as soon as it takes a command: with status 0 only if it has a tool of each package that gives one.
export default function (pi) {
  pi.registerCommand("has-tools", {
    handler() {
      const names = pi.getAllTools().map((tool) => tool.name);
      const wanted = process.env.NO_PACKAGES ? ["bash"] : ["subagent", "web_search", "mcp", "process", "preview_export"];
      process.exit(wanted.every((name) => names.includes(name)) ? 0 : 9);
    },
  });
}
