// Keeps a page current from its stream, and says so when it no longer is.

/** The server sends the page at least every 4.5 s. */
const longestSilenceMs = 6000;

const live = /** @type {HTMLElement} */ (document.getElementById("live"));
const lost = /** @type {HTMLElement} */ (document.getElementById("lost"));
const lostFor = /** @type {HTMLElement} */ (document.getElementById("lost-for"));

/** @type {EventSource | undefined} */
let stream;
// The wall clock, since a monotonic one stands still while a tablet sleeps.
let heardAt = Date.now();
let openedAt = 0;

/**
 * Nodes are the same thing if their ids agree, so that what has been typed
 * into one alarm's form never moves to another's.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  return node.nodeName + (node instanceof Element ? `#${node.getAttribute("id")}` : "");
}

/**
 * Makes a node like another in place, which keeps focus, typing and open sections.
 * @param {Node} node
 * @param {Node} wanted
 * @returns {void}
 */
function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (!(node instanceof Element && wanted instanceof Element)) {
    node.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, wanted);
}

/**
 * @param {Node} parent
 * @param {Node} wanted
 * @returns {void}
 */
function updateChildren(parent, wanted) {
  const spare = [...parent.childNodes];
  const children = [...wanted.childNodes].map((child) => {
    const key = keyOf(child);
    const at = spare.findIndex((old) => keyOf(old) === key);
    if (at < 0) return child;
    const [old] = spare.splice(at, 1);
    update(old, child);
    return old;
  });
  for (const old of spare) old.remove();
  // Moving an element takes its focus away, so the texts between elements are what moves.
  let next = parent.firstChild;
  for (const child of children) {
    while (child instanceof Element && next && !(next instanceof Element)) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/** @returns {void} */
function listen() {
  stream?.close();
  openedAt = Date.now();
  stream = new EventSource(location.href);
  stream.addEventListener("expired", () => location.reload());
  stream.addEventListener("message", (event) => {
    const wanted = document.createElement("template");
    wanted.innerHTML = JSON.parse(event.data);
    updateChildren(live, wanted.content);
    heardAt = Date.now();
    watch();
  });
}

/** @returns {void} */
function watch() {
  const silence = Math.abs(Date.now() - heardAt);
  const isLost = silence > longestSilenceMs;
  lost.hidden = !isLost;
  live.inert = isLost;
  lostFor.textContent = `The last update was ${Math.round(silence / 1000)} s ago.`;
  // A browser has only six connections to a host, so a hidden tab gives its own up.
  if (document.hidden) {
    stream?.close();
    stream = undefined;
  } else if (!stream || (isLost && Math.abs(Date.now() - openedAt) > longestSilenceMs)) {
    listen();
  }
}

document.addEventListener("visibilitychange", watch);
document.getElementById("notice")?.addEventListener("click", function () {
  this.remove();
});
setInterval(watch, 500);
watch();
