// How one node looks, in the tree's own coordinates.
import { font } from "../palette.js";
import { isIdea, isKernel } from "./model.js";

const PADDING = 9;
const MAX_CHIPS = 8;
const MAX_LINE_CHARS = 80;

export const times = (speedup) => `${speedup.toFixed(speedup < 10 ? 2 : 1)}×`;

/** A kernel's [fill, text, outline] colours. Greens deepen towards the run's best. */
export function tones(node, model) {
  if (node.tone === "failed") return ["bad-soft", "bad", "bad"];
  if (node.tone === "pending") return ["surface", "accent", "accent"];
  if (node.tone !== "ok") return ["sunken", "muted", "line-strong"];
  if (!(node.speedup > 1)) return ["warn-soft", "warn", "warn"];
  const share = Math.log(node.speedup) / Math.log(Math.max(model.best?.speedup ?? 1, 1.1));
  if (share > 0.9) return ["good-fill", "on-fill", "good-fill"];
  return share > 0.5 ? ["good-mid", "text", "good"] : ["good-soft", "good", "good"];
}

/** Breaks at spaces, or within a word that is longer than a line, as a sentence of Chinese is. */
function wrap(context, text, width, maxLines) {
  const fits = (line) => context.measureText(line).width <= width;
  const lines = [];
  let rest = [...text.slice(0, maxLines * MAX_LINE_CHARS * 2).trim().replace(/\s+/g, " ")];
  while (rest.length && lines.length < maxLines) {
    const head = (count, end = "") => rest.slice(0, count).join("").trimEnd() + end;
    const end = lines.length === maxLines - 1 && !fits(head(rest.length)) ? "…" : "";
    let [count, most] = [1, Math.min(rest.length, MAX_LINE_CHARS)];
    while (count < most) {
      const middle = (count + most + 1) >> 1;
      if (fits(head(middle, end))) count = middle;
      else most = middle - 1;
    }
    const space = rest.lastIndexOf(" ", count);
    if (!end && count < rest.length && space > 0) count = space;
    lines.push(head(count, end));
    rest = rest.slice(rest[count] === " " ? count + 1 : count);
  }
  return lines;
}

export function outline(context, box, grow = 0) {
  const radius = isKernel(box.node) ? box.height / 2 : 7;
  const [width, height] = [box.width + 2 * grow, box.height + 2 * grow];
  context.beginPath();
  context.roundRect(box.x - grow, box.y - height / 2, width, height, radius + grow);
}

function body({ context, colour, model }, box, fill, stroke) {
  const winning = model.winning.has(box.node);
  outline(context, box);
  if (fill) {
    context.fillStyle = colour[fill];
    context.fill();
  }
  if (!winning && !stroke) return;
  context.lineWidth = winning ? 1.75 : 1;
  context.strokeStyle = colour[winning ? "accent" : stroke];
  context.stroke();
}

function write({ context, colour }, text, x, y, tone, align = "left") {
  context.fillStyle = colour[tone];
  context.textAlign = align;
  context.fillText(text, x, y);
}

/** A folded idea shows its kernels as chips, and the best one's speed-up. */
function chips(scene, box, y) {
  const kernels = scene.model.attempts(box.node);
  const best = Math.max(0, ...kernels.map((kernel) => kernel.speedup ?? 0));
  let x = box.x + box.width - PADDING;
  if (best) write(scene, times(best), x, y, best > 1 ? "good" : "warn", "right");
  x -= best ? 44 : 6;
  for (const kernel of kernels.slice(0, MAX_CHIPS).reverse()) {
    scene.context.fillStyle = scene.colour[tones(kernel, scene.model)[2]];
    scene.context.fillRect(x, y - 4, 6, 6);
    x -= 8;
  }
}

function idea(scene, box) {
  const { context } = scene;
  const { node } = box;
  const [left, top] = [box.x + PADDING, box.y - box.height / 2];
  body(scene, box, box.folded ? "page" : "surface", "line-strong");
  context.font = font(10, 560);
  const marks = [node.category, node.mark, node.pruned && "pruned"];
  write(scene, marks.filter(Boolean).join(" · "), left, top + 12, "muted");
  if (box.folded) chips(scene, box, top + 12);
  context.font = font(12);
  node.lines ??= wrap(context, node.text.replaceAll("`", ""), box.width - 2 * PADDING, 3);
  node.lines.forEach((line, index) => write(scene, line, left, top + 27 + index * 14.5, box.folded ? "muted" : "text"));
}

function kernel(scene, box) {
  const { node } = box;
  const [fill, text, stroke] = tones(node, scene.model);
  scene.context.setLineDash(node.tone === "pending" ? [3, 3] : []);
  body(scene, box, fill, node.tone === "pending" && stroke);
  scene.context.setLineDash([]);
  scene.context.font = font(node.speedup ? 12 : 11, node.speedup ? 600 : 500);
  const words = [node === scene.model.best && "★", node.pinned && "◆", node.speedup ? times(node.speedup) : node.label];
  words.push(node.confirmed && "✓", box.folded && "…");
  write(scene, words.filter(Boolean).join(" "), box.x + box.width / 2, box.y + 0.5, text, "center");
}

function origin(scene, box) {
  body(scene, box, "surface", "line-strong");
  scene.context.font = font(12, 600);
  write(scene, "PyTorch", box.x + box.width / 2, box.y - 7, "text", "center");
  scene.context.font = font(11);
  write(scene, times(1), box.x + box.width / 2, box.y + 8, "muted", "center");
}

export function drawNode(scene, box) {
  (isIdea(box.node) ? idea : isKernel(box.node) ? kernel : origin)(scene, box);
}
