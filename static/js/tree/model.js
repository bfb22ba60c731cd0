// The run's nodes, and what follows from them: the winning line, dead ends, and matches. No drawing here.
export const ROOT = "root";

export const isIdea = (node) => node.id[0] === "i";
export const isKernel = (node) => node.id[0] === "b";

const FILTERS = {
  faster: (node) => node.speedup > 1,
  confirmed: (node) => node.confirmed,
  failed: (node) => node.tone === "failed",
  pending: (node) => node.tone === "pending",
  pinned: (node) => node.pinned,
};

export class Model {
  root = { id: ROOT, round: -1, children: [] };
  nodes = new Map([[ROOT, this.root]]);
  best = null;
  winning = new Set();
  matches = null; // null: no search and no filter
  foldDeadEnds = true;
  #chosen = new Map(); // id -> folded, where a person overrode the rule
  #lastRound = 0;

  /** Adds or replaces nodes. A parent may come after its child within one call. */
  merge(rows, bestId) {
    const added = [];
    for (const row of rows) {
      const known = this.nodes.get(row.id);
      if (known) Object.assign(known, row);
      else added.push(row);
    }
    for (const node of added) {
      node.children = [];
      this.nodes.set(node.id, node);
      this.#lastRound = Math.max(this.#lastRound, node.round);
    }
    for (const node of added) {
      node.up = this.nodes.get(node.parent) ?? this.root;
      node.up.children.push(node);
    }
    this.best = this.nodes.get(bestId) ?? null;
    this.winning = new Set(this.line(this.best));
  }

  *line(node) {
    for (; node; node = node.up) yield node;
  }

  /** An idea's kernels, repairs included. */
  attempts(idea) {
    const found = idea.children.filter(isKernel);
    for (const kernel of found) found.push(...kernel.children.filter(isKernel));
    return found;
  }

  isFolded(node) {
    if (!node.children.length) return false;
    return this.#chosen.get(node.id) ?? (this.foldDeadEnds && this.#isDeadEnd(node));
  }

  setFolded(node, folded) {
    this.#chosen.set(node.id, folded);
  }

  setFoldDeadEnds(fold) {
    this.foldDeadEnds = fold;
    this.#chosen.clear();
  }

  reveal(node) {
    for (const above of this.line(node.up)) if (this.isFolded(above)) this.setFolded(above, false);
  }

  /** A kernel matches a search through its own words or its idea's, as in the table. */
  search(text, filter) {
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    const passes = FILTERS[filter];
    if (!words.length && !passes) return void (this.matches = null);
    this.matches = new Set();
    for (const idea of this.nodes.values()) {
      if (!isIdea(idea)) continue;
      const about = `${idea.text} ${idea.category}`.toLowerCase();
      const wanted = words.filter((word) => !about.includes(word));
      const kernels = this.attempts(idea).filter(
        (kernel) => (!passes || passes(kernel)) && wanted.every((word) => word === `#${kernel.number}`),
      );
      if (kernels.length || (!passes && !wanted.length)) this.matches.add(idea);
      for (const kernel of kernels) this.matches.add(kernel);
    }
  }

  #isDeadEnd(node) {
    if (!isIdea(node) || this.winning.has(node)) return false;
    const kernels = this.attempts(node);
    if (this.matches && kernels.some((kernel) => this.matches.has(kernel))) return false;
    if (node.pruned) return true;
    if (kernels.length === 1) return false; // folding it would save nothing
    const lives = (kernel) => kernel.tone === "pending" || kernel.pinned || kernel.children.some(isIdea);
    if (kernels.some(lives)) return false;
    return node.round < this.#lastRound || kernels.every((kernel) => kernel.tone !== "ok");
  }
}
