// Hooks that read from the API and act on it, with the state that a view shows meanwhile.

import { useEffect, useState } from "react";
import { api, type ApiError, type Query } from "./api";
import type { Page } from "./models";

export const LIST_POLL_MS = 3000;
const changes = new EventTarget();
export const refresh = () => void changes.dispatchEvent(new Event("change"));

/** Reads a path, and again after each action and every `everyMs`. A failure keeps the last reply. */
export function useGet<T>(path: string | null, query: Query = {}, everyMs = 0): { data?: T; error?: ApiError } {
  const search = JSON.stringify(query);
  const key = path + search;
  const [reply, setReply] = useState<{ key?: string; data?: T; error?: ApiError }>({});
  useEffect(() => {
    if (path === null) return;
    let timer: number | undefined;
    let latest = 0; // only the latest request may answer
    async function read(from: string) {
      clearTimeout(timer);
      const mine = ++latest;
      const result = await api.get<T>(from, JSON.parse(search)).then(
        (data) => ({ data, error: undefined }),
        (error: ApiError) => ({ error }),
      );
      if (mine !== latest) return;
      setReply((last) => ({ ...(last.key === key ? last : { key }), ...result }));
      if (everyMs) timer = setTimeout(() => document.hidden || again(), everyMs);
    }
    const again = () => void read(path);
    const leaving = new AbortController();
    changes.addEventListener("change", again, { signal: leaving.signal });
    if (everyMs) document.addEventListener("visibilitychange", again, { signal: leaving.signal });
    again();
    return () => {
      latest++;
      clearTimeout(timer);
      leaving.abort();
    };
  }, [path, search, key, everyMs]);
  return reply.key === key ? reply : {};
}

export interface Paging { number: number; previous?: () => void; next?: () => void }

/** One page of a list at a time. Give the view a new key when the query changes. */
export function usePages<T>(path: string, query: Query, everyMs = LIST_POLL_MS) {
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, error } = useGet<Page<T>>(path, { ...query, cursor: cursors.at(-1) }, everyMs);
  const cursor = data?.cursor;
  const paging: Paging = {
    number: cursors.length + 1,
    previous: cursors.length ? () => setCursors(cursors.slice(0, -1)) : undefined,
    next: cursor ? () => setCursors([...cursors, cursor]) : undefined,
  };
  return { items: data?.items, error, paging, refresh };
}

/** Makes a change, after which everything on the page is read again. */
export function useAction() {
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState<unknown>();
  async function act(change: () => Promise<unknown>) {
    setBusy(true);
    setError(undefined);
    try {
      await change();
      refresh();
    } catch (refusal) {
      setError(refusal);
    }
    setBusy(false);
  }
  return { act, busy, error };
}
