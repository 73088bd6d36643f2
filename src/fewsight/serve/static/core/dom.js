// Descriptions of elements, and bringing the document in line with them.
// Elements are kept from one drawing to the next, and with them the focus, typed text and scrolling.
// A string is only ever a text node or an attribute's value, never markup.

const PROPERTIES = new Set(["value", "checked", "srcObject", "muted"]);

/**
 * Describe an element, as in `h("button.main", { onclick }, "Save")`. Children that are false or null are left out.
 * `key` tells siblings apart when their order may change, and `mounted` is called once with the new element.
 */
export function h(selector, props, ...children) {
  const shown = children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
  return { selector, props: props ?? {}, children: shown };
}

/** For the items of long lists: `describe` is called again only when one of `inputs`, all that it reads, differs. */
export const remembered = (selector, key, inputs, describe) => ({ selector, props: { key }, inputs, describe });

export function draw(root, children) {
  const focused = document.activeElement;
  patchChildren(root, h("", null, children).children);
  // An element loses the focus when it moves, or is made again under another parent.
  if (document.activeElement === document.body && focused !== document.body) {
    (focused.isConnected ? focused : document.getElementById(focused.id))?.focus({ preventScroll: true });
  }
}

function patchChildren(parent, children) {
  const unused = new Map([...parent.childNodes].map((node) => [node.drawnAs ?? node, node]));
  const counts = {};
  const nodes = children.map((child) => {
    const kind = `${child.selector} ${child.props?.key ?? child.props?.id}`;
    const identity = `${kind} ${(counts[kind] = (counts[kind] ?? 0) + 1)}`;
    const node = unused.get(identity) ?? Object.assign(create(child), { drawnAs: identity });
    unused.delete(identity);
    patch(node, child);
    return node;
  });
  unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create({ selector, props }) {
  if (!selector) return document.createTextNode("");
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (props.mounted) queueMicrotask(() => props.mounted(element));
  return element;
}

function patch(node, child) {
  if (!child.selector) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  if (child.inputs) {
    const { inputs } = child;
    if (node.drawnFrom?.length === inputs.length && inputs.every((input, n) => input === node.drawnFrom[n])) return;
    node.drawnFrom = inputs;
    return patch(node, child.describe());
  }
  patchChildren(node, child.children);
  const before = node.drawnProps ?? {};
  for (const name in { ...before, ...child.props }) {
    if (child.props[name] !== before[name]) setProp(node, name, child.props[name]);
  }
  node.drawnProps = child.props;
}

function setProp(element, name, value) {
  if (name === "key" || name === "mounted") return;
  if (name.startsWith("on") || PROPERTIES.has(name)) element[name] = value;
  else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
  else element.setAttribute(name, value);
}
