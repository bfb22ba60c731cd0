// The panel that shows the selected node, beside the tree and the table.
import { param, setParams, withParams } from "./address.js";
import { fetchText, merge, paced } from "./live.js";

const panel = document.getElementById("inspector");
let loaded = ""; // the node that the panel holds

async function load() {
  const id = param("node");
  const html = id && (await fetchText(`${panel.dataset.url}${encodeURIComponent(id)}/`));
  if (id !== param("node")) return;
  if (id !== loaded) {
    panel.replaceChildren(); // What was typed for one node must not carry over to the next.
    panel.scrollTop = 0;
  }
  loaded = id;
  if (html) merge(panel, html);
}

export const reload = paced(load);

export function inspect(id) {
  setParams({ node: id });
  document.dispatchEvent(new CustomEvent("inspected", { detail: id }));
  load().catch(reload);
}

document.addEventListener("click", (event) => {
  const tab = event.target.closest("[data-keeps-selection]");
  if (tab) tab.search = location.search;
  const sorting = event.target.closest("th a, #pages a");
  if (sorting) sorting.href = withParams(sorting.href, { node: param("node") });
  const link = event.target.closest("[data-node]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  inspect(link.dataset.node);
});
document.querySelector(".toolbar").addEventListener("formdata", ({ formData }) => {
  if (param("node")) formData.set("node", param("node"));
});
// An action may name the node to show next.
document.addEventListener("acted", ({ detail }) => inspect(detail || param("node")));
if (param("node")) reload();
