"""Every bound on size, waiting and retrying. A name ends in its unit.

`LIMITS` are fixed: code reads them where it needs them, and nothing changes them. A `Policy` says
when a cluster gives up, and is always passed in, so that a test can shorten its waits.
"""

from dataclasses import dataclass

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30


@dataclass(frozen=True, eq=False, repr=False)
class Limits:
    # What a job may bring
    record_bytes: int = 64 * MiB
    encoded_pair_bytes: int = 512 * MiB
    key_depth: int = 100
    decimal_key_digits: int = 1000
    decimal_sum_digits: int = 1_000_000
    cell_depth: int = 200
    input_files: int = 250_000
    items: int = 10_000_000
    archive_members: int = 250_000
    tasks_per_stage: int = 100_000
    stages_per_round: int = 10_000
    chained_maps: int = 10_000
    maps_per_round: int = 200_000
    counters: int = 10_000
    counter_name_chars: int = 1000
    columns: int = 10_000
    sheet_rows: int = 1_048_576
    sheet_columns: int = 16_384
    sheet_cell_chars: int = 32_767
    collected_bytes: int = 64 * MiB
    closure_bytes: int = 512 * MiB
    plan_bytes: int = 128 * MiB
    skipped_records: int = 100_000
    rejects_chars: int = 64 * MiB
    task_memory_share: float = 0.8
    upload_bytes: int = 1_000_000_000
    upload_files: int = 1000
    attempts_kept: int = 200_000
    events_kept: int = 1000
    lost_workers_kept: int = 100
    workers_of_a_size: int = 1000
    plugin_bytes: int = 512 * MiB
    side_files_bytes: int = 100 * GiB
    output_files: int = 1_000_000
    output_parts: int = 250_000
    partitions: int = 50_000
    default_cache_bytes: int = 20 * GiB
    cache_entries: int = 2000
    kept_tasks: int = 100_000
    default_memory_bytes: int = 256 * MiB
    least_memory_bytes: int = 1 * MiB
    most_memory_bytes: int = 16 * GiB

    # How work is divided
    least_split_bytes: int = 16 * KiB
    most_split_bytes: int = 64 * MiB
    range_bytes: int = 64 * MiB
    # With --part-rows, a task's last part is a smaller one, so it has about this many to write.
    parts_per_task: int = 10
    sample_key_bytes: int = 4 * KiB
    pieces_per_rest: int = 256
    merge_runs: int = 128
    fetch_streams: int = 8
    open_channels: int = 256
    runs_per_message: int = 64
    kept_tasks_per_message: int = 64
    inline_closure_bytes: int = 16 * KiB
    resident_group_bytes: int = 1 * MiB

    # Steps
    batch_records: int = 1_000_000
    concurrent_calls: int = 10_000
    default_async_calls: int = 32
    retries: int = 100
    first_retry_s: float = 0.2
    longest_retry_s: float = 30
    # A call that is later than this for its turn under a `rate` waits for a new turn.
    late_call_s: float = 0.05
    stage_name_chars: int = 60

    # Reading
    block_bytes: int = 2 * MiB
    blocks_ahead: int = 8
    blocks_kept: int = 64
    csv_evidence_rows: int = 1_000_000
    recounted_bytes: int = 1 * GiB
    storage_tries: int = 6

    # Waits
    connect_s: float = 5
    consul_s: float = 5
    consul_watch_s: int = 10
    heartbeat_s: float = 1
    # A master that has not ticked for this long was frozen.
    frozen_s: float = 4
    # A journal is quiet for at most this long, or this share of its job's age.
    quiet_journal_s: float = 2
    quiet_journal_share: float = 0.003
    lost_worker_kept_s: float = 24 * 3600
    drain_s: float = 30
    resumable_s: float = 24 * 3600
    resumable_on_slurm_s: float = 30 * 24 * 3600
    uploads_kept_s: float = 7 * 24 * 3600
    autoscaler_s: float = 600
    idle_worker_s: float = 10
    housekeeping_s: float = 360
    progress_s: float = 0.2
    hello_s: float = 60
    install_s: float = 600
    build_s: float = 3600
    wheel_in_use_s: float = 3600
    transfer_s: float = 600
    input_check_s: float = 60
    # How long a worker's word that it sees a client's files stands for that client's job
    inputs_seen_s: float = 2
    web_s: float = 60
    stop_s: float = 10

    # Messages and logs
    chunk_bytes: int = 1 * MiB
    fetched_chunk_bytes: int = 4 * MiB
    message_bytes: int = 256 * MiB
    error_chars: int = 20_000
    attempt_log_bytes: int = 4 * MiB
    job_log_bytes: int = 64 * MiB
    all_logs_bytes: int = 1 * GiB


LIMITS = Limits()


@dataclass(frozen=True)
class Policy:
    # The queue
    running_jobs: int = 32
    queued_jobs: int = 1000

    # Retries and backups
    crashes_per_task: int = 3
    losses_per_task: int = 10
    backups_per_task: int = 2
    # A task stands still after this long, and this many times its stage's longest record.
    stuck_s: float = 60
    stuck_factor: float = 10

    # Dividing by time. No task is made for less work than this.
    least_piece_s: float = 0.2
    # A slow task stops to save its work after this long, and this many times its start-up.
    unsaved_work_s: float = 30
    unsaved_restarts: float = 20
    slow_records_per_s: float = 10_000

    # A worker that keeps failing gets no work for a while, which doubles each time.
    failures_per_worker: int = 3
    first_backoff_s: float = 30
    longest_backoff_s: float = 600

    # How long it takes to notice that a worker, a leader or a caller has gone
    silence_s: int = 8
    leader_s: int = 4
    # A `local` master has no successor, and may only be short of memory, so it is given longer.
    local_silence_s: int = 30
    vanished_caller_s: float = 10

    # How long a job waits for what it lacks
    first_worker_s: float = 3
    no_worker_s: float = 60
    no_client_s: float = 60
    no_master_s: float = 300
    no_store_s: float = 60
    commit_turn_s: float = 10

    # On Slurm: how long a worker may be idle, and the longest pause between two looks at the queue
    idle_on_slurm_s: float = 60
    slurm_queue_s: float = 15

    # Whether a worker starts task processes ahead of need, which costs CPU to save time
    spare_processes: bool = True
