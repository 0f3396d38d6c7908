// Text reaches the page only through element(), as text nodes, so nothing in a report is read as markup.

const byId = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en-US");
const hex = (address) => `0x${address.toString(16).padStart(8, "0")}`;
const showT = (t) => (t < 1e5 ? t.toFixed(t < 1000 ? 1 : 0) : t.toExponential(1));

/** `name` is a tag with classes, as in "span.dim". Children that are null or false are left out. */
function element(name, properties, ...children) {
  const [tagName, ...classes] = name.split(".");
  const { kind, ...rest } = properties;
  const node = Object.assign(document.createElement(tagName), rest);
  node.classList.add(...classes);
  if (kind) node.dataset.kind = kind;
  node.append(...children.flat().filter(Boolean));
  return node;
}

const tag = (kind, text) => element("span.tag", { kind }, text);

/** Scrolls a pane, and never the page, until one of its children is in view. */
function reveal(pane, child) {
  if (!child) return;
  const top = child.offsetTop - pane.scrollTop;
  if (top < 0 || top + child.offsetHeight > pane.clientHeight) {
    pane.scrollTop = child.offsetTop - pane.clientHeight / 2;
  }
}

async function unpack(text, Type) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Type(await new Response(stream).arrayBuffer());
}
