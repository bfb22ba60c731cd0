// Which part of the tree is on screen, and the gestures that move it.
const MAX_SCALE = 2;
const MARGIN = { x: 24, top: 48, bottom: 56 };
const DRAG_THRESHOLD_PX = 4;

export class Camera {
  x = 0; // where the tree's origin is on screen
  y = 0;
  scale = 1;
  width = 0;
  height = 0;
  minScale = 0.1;

  toWorld(x, y) {
    return [(x - this.x) / this.scale, (y - this.y) / this.scale];
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const [worldX, worldY] = this.toWorld(x, y);
    this.scale = Math.min(MAX_SCALE, Math.max(this.minScale, this.scale * factor));
    this.x = x - worldX * this.scale;
    this.y = y - worldY * this.scale;
  }

  scaleToFit({ left, right, top, bottom }) {
    const room = [this.width - 2 * MARGIN.x, this.height - MARGIN.top - MARGIN.bottom];
    return Math.max(1e-4, Math.min(1, room[0] / (right - left), room[1] / (bottom - top)));
  }

  /** Shows all of `bounds` if that needs no scale under `atLeast`; otherwise as much as fits around `box`. */
  frame(bounds, atLeast = 0, box = null) {
    this.scale = Math.max(atLeast, this.scaleToFit(bounds));
    const place = (low, high, wanted, start, end) => {
      const [first, last] = [start - low * this.scale, end - high * this.scale];
      if (first <= last + 1) return (first + last) / 2;
      return Math.min(first, Math.max(last, (start + end) / 2 - wanted * this.scale));
    };
    this.x = place(bounds.left, bounds.right, box?.x ?? 0, MARGIN.x, this.width - MARGIN.x);
    // Starting at the root reads best, as long as the box is then on screen too.
    const fromRoot = box && (box.x + box.width) * this.scale < this.width - 2 * MARGIN.x;
    if (fromRoot && this.x < MARGIN.x) this.x = MARGIN.x;
    this.y = place(bounds.top, bounds.bottom, box?.y ?? 0, MARGIN.top, this.height - MARGIN.bottom);
  }

  /** Uses empty space on the left to show what is cut off on the right, and centres a tree that then fits. */
  takeUpSlack({ left, right }) {
    const [empty, cutOff] = [this.x + left * this.scale - MARGIN.x, this.x + right * this.scale - this.width + MARGIN.x];
    if (cutOff > 0) this.x -= Math.max(0, Math.min(empty, (empty + cutOff) / 2));
  }

  /** Moves no further than it takes to have the box on screen. */
  include(box) {
    const shift = (low, high, start, end) => (low < start ? start - low : high > end ? end - high : 0);
    const [x, y, half] = [this.x + box.x * this.scale, this.y + box.y * this.scale, (box.height * this.scale) / 2];
    this.x += shift(x, x + box.width * this.scale, MARGIN.x, this.width - MARGIN.x);
    this.y += shift(y - half, y + half, MARGIN.top, this.height - MARGIN.bottom);
  }
}

/** Drag or scroll to pan; pinch or Ctrl+scroll to zoom. */
export function bindGestures(canvas, camera, { moved, clicked, hovered }) {
  const pointers = new Map();
  let travelled = 0;
  const span = () => {
    const [a, b] = pointers.values();
    return Math.hypot(a.x - b.x, a.y - b.y);
  };
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, { x: event.offsetX, y: event.offsetY });
    if (pointers.size === 1) travelled = 0;
  });
  canvas.addEventListener("pointermove", ({ pointerId, offsetX: x, offsetY: y }) => {
    const last = pointers.get(pointerId);
    if (!last) return hovered(x, y);
    const before = pointers.size === 2 && span();
    pointers.set(pointerId, { x, y });
    travelled += Math.hypot(x - last.x, y - last.y);
    if (travelled < DRAG_THRESHOLD_PX) return;
    camera.pan((x - last.x) / pointers.size, (y - last.y) / pointers.size);
    if (before) camera.zoom(span() / before, x, y);
    moved();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled < DRAG_THRESHOLD_PX) clicked(event.offsetX, event.offsetY);
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  const scrolled = (event) => {
    event.preventDefault();
    const unit = event.deltaMode ? 16 : 1;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey) {
      camera.zoom(2 ** (-Math.max(-30, Math.min(30, dy)) / 100), event.offsetX, event.offsetY);
    } else if (event.shiftKey) camera.pan(-(dx || dy), 0);
    else camera.pan(-dx, -dy);
    moved();
  };
  canvas.addEventListener("wheel", scrolled, { passive: false });
}
