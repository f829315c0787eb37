// What the API answers, as far as the console reads it. Only the type checker loads this.

export type Child = Node | string | null | undefined | false | Child[];
export type Problem = { code: string; message: string };
export type Viewer = { subject: string; scopes: string[] };
export type Change = { op: string; path: string; to?: string | null; diff?: string | null };

export type Request = {
  method: string;
  url: string;
  state?: string;
  verdict?: string;
  rule?: string | null;
  status?: number;
  error?: Problem;
  secrets?: string[];
  contents?: { headers: [string, string][]; body: string; base64: boolean };
};

export type Approval = {
  id: string;
  caller: string;
  session: string;
  tool: string;
  args: unknown;
  rule: string | null;
  reason: string;
  has_run: boolean;
  caller_runs: boolean;
  opened: string[];
  changes: Change[];
  moved_in: Change[];
  requests: Request[];
  failure: Problem | null;
  created: string;
  expires: string;
  state: "pending" | "approved" | "denied" | "expired";
  answer: { approved: boolean; by: string; via: string; note: string | null; time: string } | null;
  status: string | null;
};

export type Report = { status: string; reason: string; error?: Problem; approval?: string };

export type Entry = {
  index: number;
  call: string | null;
  time: string;
  caller: string | null;
  session: string | null;
  status: string;
  tool: string | null;
  verdict: string | null;
  rule: string | null;
  approver: string | null;
  about: string;
};

export type EntryPage = {
  calls: Entry[];
  older: number | null;
  newer: number;
  end: number;
  sealed: number;
  faults: string[];
};

/** docs/audit-format.md lists the fields of each type. */
export type LogRecord = { index: number; type: string; time: string; sealed: string[]; [field: string]: any };
export type Run = { status: string; records: LogRecord[] };
export type Story = Run & { call: string | null; undos: { call: string; status: string }[]; later_runs: Run[] };
export type Session = { id: string; created: string; caller: string | null; owner?: string; erased?: boolean };

export type Verified = {
  ok: true;
  records: number;
  segments: number;
  key: string;
  checkpoint: string;
  story: { calls: number; first_time: string; last_time: string };
  proved: string[];
  not_proved: string[];
};

export type Verification = {
  running: boolean;
  as_of: string | null;
  lines_since: number | null;
  result: Verified | { ok: false; error: Problem } | null;
};

export type Explained = {
  tool: string;
  args: unknown;
  verdict: string;
  rule: string | null;
  reason: string;
  cause: string;
  error: Problem | null;
  requests: Request[];
  rules: {
    id: string;
    file: string;
    line: number;
    effect: string;
    matched: boolean;
    fields: { field: string; matched: boolean; why: string }[];
  }[];
};

/** What a page is given. The signal ends its work when the viewer leaves. */
export type Visit = { main: HTMLElement; id: string; query: URLSearchParams; viewer: Viewer; signal: AbortSignal };
