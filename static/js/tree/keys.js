// Walks the tree from the keyboard.
function neighbour(view, step) {
  const box = view.layout.boxOf.get(view.selected);
  const { boxes } = view.layout.columns[box.column];
  return boxes[boxes.indexOf(box) + step]?.node;
}

function child({ model, selected }) {
  return selected.children.find((node) => model.winning.has(node)) ?? selected.children[0];
}

const MOVES = {
  ArrowLeft: (view) => view.selected.up,
  ArrowRight: child,
  ArrowUp: (view) => neighbour(view, -1),
  ArrowDown: (view) => neighbour(view, 1),
};

export const COMMANDS = {
  "+": (view) => view.zoom(1.25),
  "=": (view) => view.zoom(1.25),
  "-": (view) => view.zoom(0.8),
  f: (view) => view.fit(),
  w: (view) => view.select(view.model.best),
  " ": (view) => view.toggleFold(),
};

/** The keys also work while nothing has the focus, as when the page has just opened. */
export function bindKeys(view) {
  document.body.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !event.target.matches("#tree, main, body, [data-command]")) return;
    if (event.key === " " && event.target.matches("button")) return;
    const [move, command] = [MOVES[event.key], COMMANDS[event.key]];
    if (move) view.select(view.layout.boxOf.has(view.selected) ? move(view) : view.model.root);
    else if (command) command(view);
    else return;
    event.preventDefault();
  });
}
