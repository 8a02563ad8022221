// Runs the WebAssembly engine of Perfetto's UI, whose folder is the argument, on stdin and stdout.
// The bundle expects to be a web worker, so this stands in for the few things that it asks of one.
const { readFileSync } = require("fs");
const { basename, join } = require("path");

const folder = process.argv[2];
const worker = Object.assign(globalThis, {
  self: globalThis,
  location: { href: "file:///" },
  WorkerGlobalScope: class {},
  importScripts() {},
  XMLHttpRequest: class {
    open(_method, url) {
      this.response = readFileSync(join(folder, basename(url)));
    }
    send() {}
  },
});
console.log = console.warn = () => {};
// Hides Node from the bundle.
new Function("process", "require", readFileSync(join(folder, "engine_bundle.js"), "utf8"))();

const channel = { postMessage: (bytes) => process.stdout.write(bytes) };
setTimeout(() => {
  worker.onmessage({ data: channel });
  process.stdin.on("data", (bytes) => channel.onmessage({ data: bytes }));
}, 100);
