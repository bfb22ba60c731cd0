// Warns that the page is out of date, for as long as any of its ways of getting news is broken.
const broken = new Set();

export function setOffline(way, offline) {
  if (offline) broken.add(way);
  else broken.delete(way);
  document.getElementById("offline").hidden = !broken.size;
}
