// The whole tree in a corner, with the part that is on screen marked. A press on it moves there.
import { drawOverview } from "./draw.js";

const PADDING_PX = 6;

export class Minimap {
  #drawn = {};

  constructor(element, view) {
    this.element = element;
    this.canvas = element.querySelector("canvas");
    this.window = element.querySelector("div");
    this.view = view;
    const moveThere = (event) => {
      if (!event.buttons) return;
      element.setPointerCapture(event.pointerId);
      const { left, top, right, bottom } = view.layout.bounds;
      const share = (at, length) => Math.min(1, Math.max(0, (at - PADDING_PX) / (length - 2 * PADDING_PX)));
      view.centre(
        left + share(event.offsetX, element.clientWidth) * (right - left),
        top + share(event.offsetY, element.clientHeight) * (bottom - top),
      );
    };
    element.addEventListener("pointerdown", moveThere);
    element.addEventListener("pointermove", moveThere);
  }

  paint() {
    const { camera, layout, colour } = this.view;
    const { left, top, right, bottom } = layout.bounds;
    const [[x0, y0], [x1, y1]] = [camera.toWorld(0, 0), camera.toWorld(camera.width, camera.height)];
    this.element.hidden = x0 <= left && y0 <= top && x1 >= right && y1 >= bottom;
    if (this.element.hidden) return;
    if (this.#drawn.layout !== layout || this.#drawn.colour !== colour) this.#drawTree();
    const { scaleX, scaleY } = this.#drawn;
    Object.assign(this.window.style, {
      translate: `${PADDING_PX + (x0 - left) * scaleX}px ${PADDING_PX + (y0 - top) * scaleY}px`,
      width: `${(x1 - x0) * scaleX}px`,
      height: `${(y1 - y0) * scaleY}px`,
    });
  }

  /** Each axis has its own scale, since a long run is far wider than it is high. */
  #drawTree() {
    const { layout, colour, model } = this.view;
    const { left, top, right, bottom } = layout.bounds;
    const [width, height, ratio] = [this.element.clientWidth, this.element.clientHeight, devicePixelRatio];
    const [scaleX, scaleY] = [(width - 2 * PADDING_PX) / (right - left), (height - 2 * PADDING_PX) / (bottom - top)];
    [this.canvas.width, this.canvas.height] = [width * ratio, height * ratio];
    const context = this.canvas.getContext("2d");
    context.scale(ratio, ratio);
    context.transform(scaleX, 0, 0, scaleY, PADDING_PX - left * scaleX, PADDING_PX - top * scaleY);
    drawOverview({ context, colour, model, layout }, 1 / scaleX, 1 / scaleY);
    this.#drawn = { layout, colour, scaleX, scaleY };
  }
}
