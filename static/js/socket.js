// Follows a run's events, and after any break resumes from the last one that arrived.
import { setOffline } from "./offline.js";

const SILENCE_MS = 40_000; // the server speaks at least every 15 s, so this much silence is a dead link
const LOGGED_OUT = 4401;
const MAX_RETRY_MS = 5_000;

export function follow(path, after, onMessage) {
  let retryMs = 250;

  function connect() {
    const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}${path}?after=${after}`);
    let watchdog = setTimeout(lost, SILENCE_MS);
    function lost() {
      clearTimeout(watchdog);
      socket.onmessage = socket.onclose = null;
      socket.close();
      setOffline("socket", retryMs >= 1000); // a blink is not worth a warning
      setTimeout(connect, retryMs);
      retryMs = Math.min(2 * retryMs, MAX_RETRY_MS);
    }
    socket.onclose = ({ code }) => (code === LOGGED_OUT ? location.reload() : lost());
    socket.onmessage = ({ data }) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(lost, SILENCE_MS);
      setOffline("socket", false);
      retryMs = 250;
      const message = JSON.parse(data);
      after = message.number;
      if (message.events.length) onMessage(message);
    };
  }
  connect();
}
