// Requests to the server that started this page.

/** Return the JSON response. An error's message is meant for the user. */
export async function fetchRecord(endpoint, query = "") {
  const response = await fetch(`api/${endpoint}?${query}`).catch(() => {
    throw new Error("The server has stopped. Run steepest explore again.");
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? `The server answered with status ${response.status}.`);
}

/** Return a function that runs `task`. Calls during a run are merged into one further run. */
export function coalesceCalls(task) {
  let isRunning = false;
  let isRequested = false;
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isRequested) {
        isRequested = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}
