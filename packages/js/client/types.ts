// The shapes that the client takes and gives. Every duration is in seconds, and every time is ISO 8601 text.

import type { ExactNumber } from "./json.js";
import type { Attempt } from "./tasks/attempt.js";
import type { Block } from "./tasks/block.js";

export type Id = string | number | bigint;
export type Numeric = number | bigint | ExactNumber;
export type Status = "created" | "running" | "succeeded" | "failed" | "canceled";
// biome-ignore lint/suspicious/noExplicitAny: as with JSON.parse, only the caller knows a stored value's shape
export type Value = any;

/** A value as it comes back from the store. */
// biome-ignore lint/suspicious/noConfusingVoidType: a function that returns nothing has this type
export type Stored<T> = unknown extends T ? T : T extends undefined | void ? null : StoredPart<T>;

type StoredPart<T> = unknown extends T
  ? T
  : T extends Uint8Array | ArrayBuffer
    ? Uint8Array
    : T extends ExactNumber | bigint
      ? Numeric
      : T extends { toJSON(): infer Json }
        ? Json
        : T extends object
          ? { [Name in keyof T]: StoredPart<T[Name]> }
          : T;

export interface Entry {
  /** The id to pass to the client's methods. */
  stateId: string;
  segments: string[];
  taskId: string | null;
  isolationKey: string | null;
  stateStoreName: string;
  stateReference: { stateStoreName: string; id: string };
  etag: string;
  created: string;
  createdBy: string;
  modified: string;
  modifiedBy: string;
  ttl: number;
  expiresAt: string | null;
  tags: Record<string, string>;
  sensitive: boolean;
  keepAfterTask: boolean;
  hasBlob: boolean;
  contentType: string;
  size?: number;
  sha256?: string | null;
  /** The token may not read the content. */
  redacted?: boolean;
  value?: Value;
}

export interface TaskInfo {
  taskId: string;
  isolationKey: string | null;
  status: Status;
  failure: string | null;
  final: boolean;
  stale: boolean;
  attempt: number | null;
  attempts: {
    number: number;
    worker: string | null;
    outcome: string;
    failure: string | null;
    started: string;
    ended: string | null;
  }[];
  progressAt: string | null;
  workedAt: string | null;
  incarnation: number;
  version: string;
  progress: { fraction: number | null; message: string | null } | null;
  cleanup: { status: "none" | "scheduled" | "running" | "done"; deadline: string | null };
  subtasks: Record<Status | "final", number>;
}

export interface ClientOptions {
  /** The app's address. In Node, the default is TASKSTATE_URL. */
  url?: string | URL;
  /** The token, or a function that gives a current one for each call. In Node, the default is TASKSTATE_TOKEN. */
  token?: string | (() => string | Promise<string>);
  isolationKey?: Id;
  /** How often a request is sent again. The default is 8, which takes about 13 seconds. */
  retries?: number;
  /** The longest silence from the server. The default is 240. */
  timeout?: number;
}

export interface Abortable {
  signal?: AbortSignal;
}

export interface ReadOptions extends Abortable {
  consistency?: "strong" | "eventual";
  /** Gives the value as a `RawJson`, which has its text exactly as it is stored. */
  raw?: boolean;
}

export interface WriteOptions extends Abortable {
  /** For 24 hours, the same call with this key gives its first outcome and changes nothing. */
  idempotencyKey?: Id;
}

export interface Settings {
  /** -1 is never. */
  ttl?: number;
  tags?: Record<string, string>;
  keepAfterTask?: boolean;
}

export interface SaveFields extends Settings {
  etag?: string;
  createOnly?: boolean;
  sensitive?: boolean;
}

export interface PatchFields extends Settings {
  etag?: string;
  /** A JSON merge patch (RFC 7396). */
  merge?: unknown;
  replace?: unknown;
  increment?: Numeric;
  min?: Numeric;
  max?: Numeric;
  ttlOnCreate?: number;
}

export type Operation = { id: Id } & (
  | { op: "get" }
  | ({ op: "save"; value: unknown } & SaveFields)
  | ({ op: "patch" } & PatchFields)
  | { op: "delete"; etag?: string }
  | { op: "check"; etag?: string; exists?: boolean }
);

export interface Result {
  id: string;
  status: number;
  entry?: Entry;
  deleted?: boolean;
}

export interface ListOptions extends Abortable {
  start?: Id;
  end?: Id;
  reverse?: boolean;
  limit?: number;
  where?: Record<string, unknown>;
  tags?: Record<string, string>;
  hasBlob?: boolean;
  /** On a store, the default is `generic`. On a task, `all` adds the entries of the tasks below it. */
  kind?: "generic" | "task" | "all";
  values?: boolean;
  consistency?: "strong" | "eventual";
}

export interface WaitOptions extends Abortable {
  /** The longest that the whole call waits. By default it waits for ever. */
  timeout?: number;
}

type Piece = Uint8Array | ArrayBuffer | string;

/** Bytes, a Blob, a stream, or in Node the path of a file. */
export type Source = Piece | Blob | Iterable<Piece> | AsyncIterable<Piece> | ReadableStream<Piece>;

export interface UploadOptions extends SaveFields, WriteOptions {
  contentType?: string;
  /** Is called with the number of bytes that have been sent. */
  progress?: (sent: number) => void;
  /** Sends even a small file straight to storage. */
  direct?: boolean;
}

export interface LockOptions extends WaitOptions {
  /** The default is 30. */
  lease?: number;
  worker?: string;
}

export interface Writer {
  /** The number in `job.attempt`, for a write as that attempt, or 0 for a write as none, such as an orchestrator's. */
  attempt?: number;
}

export interface ReportOptions extends Abortable {
  /** The time from the task's completion to its cleanup. -1 is never. */
  cleanupAfter?: number | { succeeded?: number; failed?: number; canceled?: number };
  failStaleAfter?: number;
  reopen?: boolean;
}

export interface RunningOptions extends ReportOptions {
  /** The default is 60. */
  lease?: number;
  takeOver?: boolean;
  worker?: string;
  maxAttempts?: number;
  timeLimit?: number;
  stallAfter?: number;
  /** With false, an error's message and stack are not stored. */
  keepError?: boolean;
}

export interface StepOptions {
  name: Id;
  keepAfterTask?: boolean;
  ttl?: number;
  sensitive?: boolean;
  contentType?: string;
}

export type Query = Record<string, string | number | boolean | string[] | null | undefined>;

export interface Request extends Abortable {
  method: string;
  url: string;
  headers: Record<string, string>;
  body?: Uint8Array;
  /** The longest silence. */
  timeout: number;
  /** Is called with the number of the body's bytes that have left, where the platform tells that. */
  onSent?: (bytes: number) => void;
}

export interface Reply {
  status: number;
  /** By their names in lower case. */
  headers: Record<string, string | undefined>;
  body: Uint8Array;
  /** Ends the connection that the reply came on. */
  hangUp?: () => void;
}

/** All that differs between Node and a browser. */
export interface Platform {
  /** Throws `NoAnswer` unless a whole reply arrives. */
  send(request: Request): Promise<Reply>;
  /** Begins a SHA-256. */
  hash(): { update(bytes: Uint8Array): unknown; digest(): Uint8Array };
  readFile(path: string): AsyncIterable<Uint8Array>;
  /** Leaves the path as it was, unless all the pieces arrive. */
  writeFile(path: string, pieces: AsyncIterable<Uint8Array>): Promise<void>;
  /** Waits until the promises that have settled have run their callbacks. */
  nextTurn(): Promise<void>;
  /** The attempts from whose functions the running code descends, the innermost last. A browser cannot tell. */
  context: { run<T>(attempts: Attempt[], work: () => T): T; getStore(): Attempt[] | undefined };
  /** The same for steps. A browser has none. */
  stepContext?: { run<T>(steps: Block[], work: () => T): T; getStore(): Block[] | undefined };
  variables: Record<string, string | undefined>;
  worker: string;
  /** The origin of the page. A browser applies CORS to requests that go to any other. */
  origin?: string;
}
