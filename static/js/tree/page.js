// The tree's page: loads the nodes once, then applies each change that the socket brings.
import { param, setParams } from "../address.js";
import { inspect, reload } from "../inspector.js";
import { fetchText, paced, refresh } from "../live.js";
import { font } from "../palette.js";
import { follow } from "../socket.js";
import { COMMANDS, bindKeys } from "./keys.js";
import { isKernel } from "./model.js";
import { times } from "./shapes.js";
import { TreeView } from "./view.js";

const element = (id) => document.getElementById(id);
const canvas = element("tree");
const filters = element("filters");
export const view = new TreeView(canvas, element("minimap"), (node) => inspect(node.id));
const { model } = view;

function arrange() {
  model.search(filters.q.value, filters.show.value);
  view.arrange();
  const wanted = model.nodes.get(param("node"));
  if (wanted && wanted !== view.selected) view.show(wanted);
  const count = model.matches && [...model.matches].filter(isKernel).length;
  element("matches").textContent = model.matches ? `${count} kernel${count === 1 ? "" : "s"}` : "";
  element("tree-empty").hidden = model.nodes.size > 1;
}

const arrangeSoon = paced(arrange, 16);

function applyFilters() {
  const fold = filters.fold.checked;
  setParams({ q: filters.q.value, show: filters.show.value, fold: fold ? "" : "no" });
  if (fold !== model.foldDeadEnds) model.setFoldDeadEnds(fold);
  arrange();
}

function selectNextMatch() {
  const kernelsOnly = filters.show.value || /#\d/.test(filters.q.value);
  const matches = [...(model.matches ?? [])].filter((node) => !kernelsOnly || isKernel(node));
  view.select(matches[(matches.indexOf(view.selected) + 1) % matches.length]);
}

function announce(node) {
  const words = isKernel(node) ? `Kernel ${node.number}, ${node.speedup ? times(node.speedup) : node.label}` : node.text;
  element("tree-status").textContent = words ?? "PyTorch";
}

function changed({ nodes, best, events }) {
  const newBest = best !== (model.best?.id ?? null);
  model.merge(nodes, best);
  arrangeSoon();
  refresh();
  const near = ({ id, parent }) => id === param("node") || parent === param("node");
  if (newBest || nodes.some(near) || events.some(({ kind }) => kind === "review")) reload();
}

bindKeys(view);
filters.addEventListener("input", applyFilters);
filters.addEventListener("submit", (event) => {
  event.preventDefault();
  selectNextMatch();
});
for (const button of document.querySelectorAll("[data-command]")) {
  button.addEventListener("click", () => COMMANDS[button.dataset.command](view));
}
document.addEventListener("inspected", ({ detail }) => {
  const node = model.nodes.get(detail) ?? null;
  if (node !== view.selected) view.show(node);
  if (node) announce(node);
});

paced(async () => {
  // Lines of text are wrapped once, so the font must be there first.
  const [text] = await Promise.all([fetchText(canvas.dataset.url), document.fonts.load(font(12)).catch(() => {})]);
  const { nodes, best, number } = JSON.parse(text);
  model.foldDeadEnds = filters.fold.checked;
  model.merge(nodes, best);
  arrange();
  requestAnimationFrame(() => setTimeout(() => performance.mark("tree-shown"))); // after that frame is painted
  if (number > Number(document.body.dataset.after)) refresh();
  follow(document.body.dataset.socket, number, changed);
})();
