// Runs `work` once typing pauses, and abandons the call before it.
export function latestOnly(work) {
  let timer, running;
  return () => {
    clearTimeout(timer);
    running?.abort();
    const { signal } = (running = new AbortController());
    timer = setTimeout(() => work(signal).catch((error) => signal.aborted || reportError(error)), 120);
  };
}
