// Whether a live page still hears from the server. While it does not, it says so and claims nothing to be under way.

const PATIENCE_MS = 20000;

/** One of "", "lost" and "ended". */
export function setConnection(state) {
  document.body.dataset.connection = state;
  for (const name of ["lost", "ended"]) document.getElementById(`connection-${name}`).hidden = name !== state;
}

/** Null where the server no longer shows it to this browser. It throws where another try may work. */
export async function fetchPage(path) {
  try {
    const answer = await fetch(path, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.status === 429 || answer.status >= 500) throw new Error(answer.statusText);
    const page = answer.ok ? new DOMParser().parseFromString(await answer.text(), "text/html") : null;
    setConnection(page ? "" : "ended");
    return page;
  } catch (error) {
    setConnection("lost");
    throw error;
  }
}

/** A connection that breaks without a word ends no stream, so something must ask. */
export async function isReachable() {
  try {
    return (await fetch("/healthz", { signal: AbortSignal.timeout(PATIENCE_MS / 2) })).ok;
  } catch {
    return false;
  }
}
