// A page of a run that is not the tree: every event refreshes its live parts.
import { refresh } from "./live.js";
import { follow } from "./socket.js";

const { socket, after, branch } = document.body.dataset;
const inspector = document.getElementById("inspector") && (await import("./inspector.js"));

// A kernel's review page has no use for news of other kernels.
const concerns = ({ kind, data }) => !branch || (["branch", "review"].includes(kind) && data.id === Number(branch));

follow(socket, after, ({ events }) => {
  if (!events.some(concerns)) return;
  refresh();
  inspector?.reload();
});

document.addEventListener("inspected", ({ detail }) => {
  for (const row of document.querySelectorAll("tr[data-node]")) {
    row.ariaCurrent = row.dataset.node === detail ? "true" : null;
  }
});
