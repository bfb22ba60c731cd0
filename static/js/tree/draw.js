// Paints one frame. Only what is on screen is touched, and text is left out once it is too small to read.
import { font } from "../palette.js";
import { GAP, between } from "./layout.js";
import { isKernel } from "./model.js";
import { drawNode, outline, tones } from "./shapes.js";

export const COLOURS = `page surface sunken line line-strong text muted accent on-fill good good-soft good-mid
  good-fill warn warn-soft bad bad-soft`.split(/\s+/);
const TEXT_SCALE = 0.42;
const FINE_SCALE = 0.1; // under it, short edges and the rounds' bands would only be noise
const HEADER_PX = 26;

const isDimmed = ({ matches }, node) => node.pruned || (matches && node.up && !matches.has(node));

function elbow(context, from, to, radius) {
  const x = to.x - GAP / 2;
  const bend = Math.min(radius, Math.abs(to.y - from.y) / 2);
  context.moveTo(from.x + from.width, from.y);
  context.arcTo(x, from.y, x, to.y, bend);
  context.arcTo(x, to.y, to.x, to.y, bend);
  context.lineTo(to.x, to.y);
}

/** Edges are thin rectangles, which cost far less to paint than stroked paths. */
function edges({ context, colour, camera }, column, top, bottom) {
  const thin = Math.max(1, 0.6 / camera.scale);
  context.fillStyle = colour["line-strong"];
  for (const fork of column.forks) {
    const [first, last] = [fork.next[0], fork.next.at(-1)];
    const tooFine = camera.scale < FINE_SCALE && (last.y - first.y) * camera.scale < 2;
    if (last.y < top || first.y > bottom || tooFine) continue;
    const [start, x] = [fork.x + fork.width, first.x - GAP / 2];
    context.fillRect(start, fork.y - thin / 2, x - start, thin);
    const [high, low] = [Math.max(first.y, top), Math.min(last.y, bottom)];
    context.fillRect(x - thin / 2, high, thin, low - high);
    if (camera.scale < FINE_SCALE) continue;
    for (const child of between(fork.next, top, bottom)) context.fillRect(x, child.y - thin / 2, GAP / 2, thin);
  }
}

function winningLine({ context, colour, camera, layout, model }, left, right) {
  context.beginPath();
  const shown = [...model.winning].find((node) => layout.boxOf.has(node));
  for (let box = layout.boxOf.get(shown); box?.from; box = box.from) {
    if (box.x >= left && box.from.x <= right) elbow(context, box.from, box, camera.scale < TEXT_SCALE ? 0 : 4);
  }
  context.lineWidth = Math.max(2, 1.5 / camera.scale);
  context.strokeStyle = colour.accent;
  context.stroke();
}

/** From afar a node is a plain block, and those that would share a pixel are painted once. */
function blocks({ context, colour, model }, boxes, pixelX, pixelY) {
  let [painted, current] = [-Infinity, null];
  for (const box of boxes) {
    if (box.y < painted + 1.5 * pixelY) continue;
    painted = box.y;
    const dimmed = isDimmed(model, box.node);
    const tone = dimmed ? "line" : isKernel(box.node) ? tones(box.node, model)[2] : "line-strong";
    if (tone !== current) context.fillStyle = colour[(current = tone)];
    context.fillRect(box.x, box.y - box.height / 2, Math.max(box.width, pixelX), Math.max(box.height, 1.5 * pixelY));
  }
}

function nodes(scene, boxes) {
  for (const box of boxes) {
    scene.context.globalAlpha = isDimmed(scene.model, box.node) ? 0.3 : 1;
    drawNode(scene, box);
  }
  scene.context.globalAlpha = 1;
}

function ring({ context, colour, camera, layout }, node, tone) {
  const box = layout.boxOf.get(node);
  if (!box) return;
  outline(context, box, 3);
  context.lineWidth = Math.max(2, 1.5 / camera.scale);
  context.strokeStyle = colour[tone];
  context.stroke();
}

function roundHeadings({ context, colour, camera, layout }) {
  context.fillStyle = colour.page;
  context.fillRect(0, 0, camera.width, HEADER_PX);
  context.font = font(11, 560);
  context.textAlign = "left";
  const starts = layout.columns.filter((column, index) => index && column.round !== layout.columns[index - 1].round);
  const onScreen = (column) => (column ? camera.x + column.x * camera.scale : Infinity);
  let free = 0;
  starts.forEach((column, index) => {
    const x = Math.max(onScreen(column), Math.min(12, onScreen(starts[index + 1]) - 80));
    if (x < free || x > camera.width) return;
    context.fillStyle = colour.muted;
    context.fillText(column.round ? `Round ${column.round}` : "Start", x, HEADER_PX / 2 + 1);
    free = x + 70;
  });
  context.fillStyle = colour.line;
  context.fillRect(0, HEADER_PX, camera.width, 1);
}

function roundBands({ context, colour }, columns, top, bottom) {
  context.fillStyle = colour.sunken;
  context.globalAlpha = 0.55;
  for (const [round, own] of Map.groupBy(columns, (column) => column.round)) {
    const [left, right] = [own[0].x - 0.75 * GAP, own.at(-1).x + own.at(-1).width + 0.75 * GAP];
    if (round > 0 && round % 2) context.fillRect(left, top, right - left, bottom - top);
  }
  context.globalAlpha = 1;
}

export function drawOverview(scene, pixelX, pixelY) {
  for (const column of scene.layout.columns) blocks(scene, column.boxes, pixelX, pixelY);
}

export function drawTree(scene) {
  const { context, camera, layout, colour } = scene;
  const ratio = devicePixelRatio;
  context.setTransform(ratio, 0, 0, ratio, 0, 0);
  context.fillStyle = colour.page;
  context.fillRect(0, 0, camera.width, camera.height);
  context.textBaseline = "middle";
  context.save();
  context.translate(Math.round(camera.x) + 0.5, Math.round(camera.y) + 0.5);
  context.scale(camera.scale, camera.scale);
  const [[left, top], [right, bottom]] = [camera.toWorld(0, 0), camera.toWorld(camera.width, camera.height)];
  const columns = layout.columns.filter(({ x, width }) => x - GAP < right && x + width + 2 * GAP > left);
  if (camera.scale >= FINE_SCALE) roundBands(scene, columns, top, bottom);
  for (const column of columns) edges(scene, column, top, bottom);
  winningLine(scene, left, right);
  for (const column of columns) {
    const boxes = between(column.boxes, top, bottom);
    if (camera.scale < TEXT_SCALE) blocks(scene, boxes, 1 / camera.scale, 1 / camera.scale);
    else nodes(scene, boxes);
  }
  ring(scene, scene.hovered, "line-strong");
  ring(scene, scene.selected, "text");
  context.restore();
  roundHeadings(scene);
}
