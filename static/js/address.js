// The selection and the filters live in the address, so that a link shows what its sender saw.
export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

export function withParams(address, values) {
  const url = new URL(address);
  for (const [name, value] of Object.entries(values)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url;
}

export const setParams = (values) => history.replaceState(null, "", withParams(location, values));
