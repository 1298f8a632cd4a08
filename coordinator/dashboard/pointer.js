// Keeps a page that changes by itself from turning a click into another, or into none.

/** For so long, a button that has come under the pointer takes no click. */
const STEADY_MS = 1000;
/** A longer press is a drag, which the page need not wait for. */
const PRESS_MS = 1000;

/** @type {{x: number, y: number} | null} */
let position = null;
/** @type {Promise<void> | null} */
let press = null;
let release = () => {};
/** @type {WeakMap<Element, number>} */
const holds = new WeakMap();

/** Makes a button take no click until the function that it returns is called. @param {Element} button */
export function disable(button) {
  /** @param {number} change */
  const count = (change) => {
    holds.set(button, (holds.get(button) ?? 0) + change);
    // `disabled` would take the keyboard's focus away.
    button.ariaDisabled = holds.get(button) ? "true" : null;
  };
  count(1);
  return () => count(-1);
}

const actionUnderPointer = () => position && document.elementFromPoint(position.x, position.y)?.closest(".action");

/** Waits until no click is half made. @param {() => void} change */
export async function changeSteadily(change) {
  await press;
  const before = actionUnderPointer();
  change();
  const after = actionUnderPointer();
  if (after && after !== before) setTimeout(disable(after), STEADY_MS);
}

addEventListener("pointermove", ({ clientX, clientY }) => {
  position = { x: clientX, y: clientY };
});
addEventListener("pointerdown", ({ clientX, clientY }) => {
  position = { x: clientX, y: clientY };
  release();
  press = new Promise((resolve) => {
    release = resolve;
    setTimeout(resolve, PRESS_MS);
  });
});
// The click comes after these events, in the same turn.
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => setTimeout(release));
