// The tree on its canvas: joins the model, the layout, the camera and the painter.
import { colours, onThemeChange } from "../palette.js";
import { Camera, bindGestures } from "./camera.js";
import { COLOURS, drawTree } from "./draw.js";
import { boxAt, layOut } from "./layout.js";
import { Minimap } from "./minimap.js";
import { Model, isKernel } from "./model.js";

const READABLE_SCALE = 0.85;
const WHOLE_SCALE = 0.75; // smaller text is worth it if the whole tree then fits

export class TreeView {
  model = new Model();
  camera = new Camera();
  layout = layOut(this.model);
  colour = colours(COLOURS);
  selected = null;
  hovered = null;
  #following = true; // the camera follows the work, then the winner, until a person takes it over
  #frame = 0;

  constructor(canvas, minimap, onSelect) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d", { alpha: false });
    this.minimap = new Minimap(minimap, this);
    this.onSelect = onSelect;
    bindGestures(canvas, this.camera, {
      moved: () => this.#moved(),
      clicked: (x, y) => this.#click(this.#nodeAt(x, y)),
      hovered: (x, y) => this.#hover(this.#nodeAt(x, y)),
    });
    // The first click may open the inspector and so move the tree, so it alone says which node is meant.
    let pressed = null;
    canvas.addEventListener("mousedown", ({ detail, offsetX, offsetY }) => {
      if (detail === 1) pressed = this.#nodeAt(offsetX, offsetY);
    });
    canvas.addEventListener("dblclick", () => this.toggleFold(pressed));
    canvas.addEventListener("pointerleave", () => this.#hover(null));
    this.#resize();
    new ResizeObserver(() => this.#resize()).observe(canvas);
    onThemeChange(() => {
      this.colour = colours(COLOURS);
      this.paint();
    });
  }

  paint() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  /** Lays out again, keeping what the person is looking at where it is on screen. */
  arrange() {
    const anchor = this.#anchor();
    this.layout = layOut(this.model);
    const now = this.layout.boxOf.get(anchor?.node);
    const { camera } = this;
    camera.minScale = Math.min(0.1, camera.scaleToFit(this.layout.bounds));
    if (this.#following) this.#follow();
    else if (now) camera.pan((anchor.x - now.x) * camera.scale, (anchor.y - now.y) * camera.scale);
    this.paint();
  }

  /** Marks a node and brings it on screen. `select` also tells the page. */
  show(node) {
    this.selected = node;
    if (!node) return this.paint();
    if (!this.layout.boxOf.has(node)) {
      this.model.reveal(node);
      this.arrange();
    }
    const box = this.layout.boxOf.get(node);
    if (this.#following || this.camera.scale < READABLE_SCALE / 2) this.#frameAround(box);
    this.camera.include(box);
    this.#moved();
  }

  select(node) {
    if (!node) return;
    this.show(node);
    this.onSelect(node);
  }

  toggleFold(node = this.selected) {
    if (!node?.up) return;
    this.model.setFolded(node, !this.model.isFolded(node));
    this.arrange();
  }

  zoom(factor) {
    this.camera.zoom(factor);
    this.#moved();
  }

  fit() {
    this.camera.frame(this.layout.bounds);
    this.#moved();
  }

  centre(x, y) {
    const { camera } = this;
    [camera.x, camera.y] = [camera.width / 2 - x * camera.scale, camera.height / 2 - y * camera.scale];
    this.#moved();
  }

  #draw() {
    drawTree(this);
    this.minimap.paint();
  }

  #follow() {
    const { boxOf, columns } = this.layout;
    const busy = columns.flatMap(({ boxes }) => boxes).findLast((box) => box.node.tone === "pending");
    const box = busy ?? boxOf.get(this.model.best) ?? columns.at(-1).boxes[0];
    this.#frameAround(box);
  }

  #frameAround(box) {
    const { camera, layout } = this;
    camera.frame(layout.bounds, camera.scaleToFit(layout.bounds) < WHOLE_SCALE ? READABLE_SCALE : 0, box);
  }

  #anchor() {
    const selected = this.layout.boxOf.get(this.selected);
    if (selected) return selected;
    const [x, y] = this.camera.toWorld(this.camera.width / 2, this.camera.height / 2);
    const { boxes } = this.layout.columns.findLast((column) => column.x <= x) ?? this.layout.columns[0];
    return boxes.find((box) => box.y >= y) ?? boxes.at(-1);
  }

  #moved() {
    this.#following = false;
    this.paint();
  }

  #nodeAt(x, y) {
    return boxAt(this.layout, ...this.camera.toWorld(x, y))?.node ?? null;
  }

  #click(node) {
    if (!node) return;
    this.#following = false;
    this.select(node);
  }

  #hover(node) {
    if (node === this.hovered) return;
    this.hovered = node;
    this.canvas.classList.toggle("over-node", Boolean(node));
    this.canvas.title = node?.text ?? (node && isKernel(node) ? `Kernel ${node.number}` : "");
    this.paint();
  }

  #resize() {
    const { canvas, camera } = this;
    [camera.width, camera.height] = [canvas.clientWidth, canvas.clientHeight];
    canvas.width = Math.round(camera.width * devicePixelRatio);
    canvas.height = Math.round(camera.height * devicePixelRatio);
    const box = this.layout.boxOf.get(this.selected);
    if (this.#following) this.#follow();
    else if (box) {
      camera.takeUpSlack(this.layout.bounds);
      camera.include(box);
    }
    this.#draw(); // Resizing blanks the canvas, so waiting for the next frame would flicker.
  }
}
