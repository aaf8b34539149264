// What an operator can do to a run, each behind a dialog that says what follows.

import { api, path } from "../api";
import { DialogButton, JsonField, jsonOf } from "../parts";

export function Signal({ id }: { id: string }) {
  const send = async (form: FormData) =>
    api.post(path`runs/${id}/signals/${String(form.get("name")).trim()}`, { data: jsonOf(form, "data") });
  return (
    <DialogButton label="Signal" title={`Signal ${id}`} confirm="Send signal" onSubmit={send}>
      <label>Name<input className="input" name="name" required autoComplete="off" /></label>
      <JsonField label="Data" name="data" />
      <p className="muted">If its wait has not begun, the signal is kept until it does.</p>
    </DialogButton>
  );
}

export function Cancel({ id }: { id: string }) {
  const cancel = (form: FormData) => api.post(path`runs/${id}/cancel`, { compensate: form.has("compensate") });
  return (
    <DialogButton label="Cancel run" title={`Cancel ${id}?`} confirm="Cancel this run" onSubmit={cancel}>
      <p>Nothing more starts. The run is cancelled once the steps in flight have settled.</p>
      <label className="choice"><input type="checkbox" name="compensate" defaultChecked />Compensate the finished steps</label>
    </DialogButton>
  );
}

export function Dismiss({ id }: { id: string }) {
  return (
    <DialogButton label="Dismiss" title={`Dismiss ${id}?`} confirm="Dismiss this run" onSubmit={() => api.post(path`runs/${id}/dismiss`)}>
      <p>The run leaves the dead letters. Its log stays.</p>
    </DialogButton>
  );
}
