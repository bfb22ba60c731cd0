// Places the unfolded nodes: left to right, each round a band of columns.
import { hierarchy, tree } from "../../vendor/d3-hierarchy/d3-hierarchy.js";
import { isIdea, isKernel } from "./model.js";

export const GAP = 30;
const IDEA = { width: 232, height: 68, margin: 8 };
const KERNEL = { width: 92, height: 22, margin: 4 };
const ORIGIN = { width: 84, height: 40, margin: 0 };
const TRUNK = { width: 0, height: 0, margin: 8 };

const sizeOf = (node) => (isIdea(node) ? IDEA : isKernel(node) ? KERNEL : ORIGIN);

/** The shown nodes, parents first, each with its round and its step within that round. */
function unfold(model) {
  const boxes = [{ node: model.root, round: -1, step: 0, ...ORIGIN }];
  for (const box of boxes) {
    box.folded = model.isFolded(box.node);
    box.children = [];
    for (const node of box.folded ? [] : box.node.children) {
      const round = Math.max(node.round, box.round);
      const { width, height, margin } = sizeOf(node);
      const child = { node, up: box, round, step: round === box.round ? box.step + 1 : 0, width, height, margin };
      box.children.push(child);
      boxes.push(child);
    }
  }
  return boxes;
}

function assignColumns(boxes) {
  const steps = new Map();
  for (const box of boxes) steps.set(box.round, Math.max(steps.get(box.round) ?? 0, box.step + 1));
  const columns = [];
  const first = new Map();
  for (const round of [...steps.keys()].sort((a, b) => a - b)) {
    first.set(round, columns.length);
    for (let step = 0; step < steps.get(round); step++) columns.push({ round, width: 0, boxes: [], forks: [] });
  }
  for (const box of boxes) {
    box.column = first.get(box.round) + box.step;
    columns[box.column].width = Math.max(columns[box.column].width, box.width);
  }
  let x = 0;
  for (const [index, column] of columns.entries()) {
    if (index && column.round !== columns[index - 1].round) x += GAP / 2;
    column.x = x;
    x += column.width + GAP;
  }
  return columns;
}

/** d3 keeps nodes apart only at equal depth, so an edge that skips columns runs along a trunk of empty boxes. */
function addTrunks(boxes) {
  for (const box of boxes) {
    box.next = [];
    let end = box;
    for (const child of box.children.toSorted((a, b) => a.column - b.column)) {
      while (end.column < child.column - 1) {
        const trunk = { ...TRUNK, column: end.column + 1, next: [] };
        end.next.splice(end.next.length >> 1, 0, trunk);
        end = trunk;
      }
      end.next.push(child);
    }
  }
}

export function layOut(model) {
  const boxes = unfold(model);
  const columns = assignColumns(boxes);
  addTrunks(boxes);
  const apart = ({ data: a, parent }, { data: b, parent: other }) =>
    (a.height + b.height) / 2 + Math.max(a.margin, b.margin) + (parent === other ? 0 : 6);
  const placed = tree().nodeSize([1, 1]).separation(apart)(hierarchy(boxes[0], (box) => box.next));
  const bounds = { left: 0, right: columns.at(-1).x + columns.at(-1).width, top: 0, bottom: 0 };
  // Pre-order leaves each column sorted from top to bottom, which `between` relies on.
  placed.eachBefore(({ data: box, x: y, parent }) => {
    const column = columns[box.column];
    box.x = column.x;
    box.y = Math.round(y);
    box.from = parent?.data;
    if (box.node) column.boxes.push(box);
    if (box.next.length) column.forks.push(box);
    bounds.top = Math.min(bounds.top, box.y - box.height / 2);
    bounds.bottom = Math.max(bounds.bottom, box.y + box.height / 2);
  });
  return { columns, bounds, boxOf: new Map(boxes.map((box) => [box.node, box])) };
}

/** Those of a sorted list of boxes that may reach into the range from `top` to `bottom`. */
export function between(boxes, top, bottom) {
  const firstBelow = (y) => {
    let [low, high] = [0, boxes.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (boxes[middle].y < y) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  return boxes.slice(firstBelow(top - IDEA.height / 2), firstBelow(bottom + IDEA.height / 2));
}

export function boxAt(layout, x, y) {
  const column = layout.columns.find((each) => x >= each.x && x <= each.x + each.width);
  return between(column?.boxes ?? [], y, y).find((box) => Math.abs(y - box.y) <= box.height / 2 && x <= box.x + box.width);
}
