// Each tab keeps the token that it was signed in with. A new tab begins with the latest.

const KEY = "droveway-token";
/** How often someone has signed out in this browser. A tab that has missed one may hold the token that was meant. */
const SIGN_OUTS = "droveway-sign-outs";
const signOuts = new BroadcastChannel("droveway-sign-out");

const signOutsSoFar = () => localStorage.getItem(SIGN_OUTS) ?? "0";
const hasMissedASignOut = () => (sessionStorage.getItem(SIGN_OUTS) ?? signOutsSoFar()) !== signOutsSoFar();

let token = "";

/** @param {string} given @param {string} signOutsSeen */
function keepInThisTab(given, signOutsSeen = signOutsSoFar()) {
  token = given;
  sessionStorage.setItem(KEY, token);
  sessionStorage.setItem(SIGN_OUTS, signOutsSeen);
}

keepInThisTab(hasMissedASignOut() ? "" : (sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY) ?? ""));

/** Empty while the tab is signed out. */
export const currentToken = () => token;

/** @param {string} given */
export function keepToken(given) {
  keepInThisTab(given.trim());
  localStorage.setItem(KEY, token);
}

export function forgetToken() {
  if (localStorage.getItem(KEY) === token) localStorage.removeItem(KEY);
  keepInThisTab("");
}

/** In every tab that has this token. */
export function signOut() {
  localStorage.setItem(SIGN_OUTS, String(Number(signOutsSoFar()) + 1));
  signOuts.postMessage({ token, count: signOutsSoFar() });
  forgetToken();
}

/** @param {() => void} leave */
export function whenSignedOutElsewhere(leave) {
  signOuts.onmessage = ({ data }) => (data.token === token ? leave() : keepInThisTab(token, data.count));
  addEventListener("pageshow", ({ persisted }) => persisted && hasMissedASignOut() && leave());
}
