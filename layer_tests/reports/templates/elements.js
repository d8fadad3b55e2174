// Text from the results reaches the page only as text nodes and attribute values.
const $ = (selector) => document.querySelector(selector);
const number = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const isStacked = () => matchMedia("(max-width: 900px)").matches;
// What stands between backticks is shown as code.
const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? make("code", {}, part) : part));

function make(tag, { dataset, ...properties }, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.dataset, dataset);
  element.append(...children);
  return element;
}

// Draws `size` items at a time, and at once as many as it takes to reach the one at `needed`.
function paged(parent, items, size, draw, needed = 0, start = 0) {
  const end = Math.max(start + size, needed + 1);
  if (!start) parent.replaceChildren();
  for (const item of items.slice(start, end)) parent.append(draw(item));
  if (end >= items.length) return;
  const more = make("button", { className: "more" }, `Show more (${number(items.length - end)} left)`);
  more.onclick = () => {
    more.remove();
    paged(parent, items, size, draw, 0, end);
    (parent.children[end].querySelector("button, summary") ?? parent.children[end]).focus();
  };
  parent.append(more);
}

// Scrolls `box` alone, and not the page.
function reveal(element, box) {
  if (!element) return;
  const inner = element.getBoundingClientRect(), outer = box.getBoundingClientRect();
  if (inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - Math.max(0, (outer.height - inner.height) / 2);
}
