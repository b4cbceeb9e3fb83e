; The worker pool. It is native code because handing a job to Python threads takes 60 microseconds
; or more. It calls only CPython's portable locks and threads, and the C library's `clock`.
;
; A kernel is `i64 (ptr args, i64 block, ptr worker)`. It returns 0, or 1 + the number of a fault.

; kernel, args, blocks, next block, stop, fault, details, how many blocks to take at once,
; and a function of the job that the caller's thread runs in the place of Python's signal handlers
%Job = type { ptr, ptr, i64, i64, i64, i64, [4 x i64], i64, ptr }

; fuel, refuel, details, job, the caller's Python thread state, when to look for signals, how often
%Worker = type { i64, ptr, [4 x i64], ptr, ptr, i64, i64 }

; state, job, the lock that its helper sleeps on, the lock that the caller waits on, the caller's core,
; and the first block of the share that is kept for its thread, or -1 once that is taken
%Mailbox = type { i64, ptr, ptr, ptr, i64, i64, [10 x i64] }

; A pool is a row of mailboxes. The first has no helper, and its state says whether they are claimed.
; A mailbox is 0 idle, 1 offered a job, 2 working, 3 asleep, or 4 working and waited for.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @clock()

; pool.py adds what differs by processor and by system: @relax, the hint for a spinning loop, and
; @give_way, @core and @move_off.

; Run Python's signal handlers. If one raises, stop the job, and leave the exception to ctypes.
define internal void @check_signals(ptr %worker) {
  %job.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %job = load ptr, ptr %job.at
  %stop.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %state.at = getelementptr %Worker, ptr %worker, i32 0, i32 4
  %state = load ptr, ptr %state.at
  %stop = load atomic i64, ptr %stop.at monotonic, align 8
  %stopped = icmp ne i64 %stop, 0
  br i1 %stopped, label %done, label %choose
choose:
  %watch.at = getelementptr %Job, ptr %job, i32 0, i32 8
  %watch = load ptr, ptr %watch.at
  %unwatched = icmp eq ptr %watch, null
  br i1 %unwatched, label %listen, label %delegate
delegate:
  call i64 %watch(ptr %job)
  br label %done
listen:
  %deaf = icmp eq ptr %state, null
  br i1 %deaf, label %done, label %check
check:
  call void @PyEval_RestoreThread(ptr %state)
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %raised = icmp ne i32 %status, 0
  br i1 %raised, label %interrupt, label %done
interrupt:
  store atomic i64 1, ptr %stop.at monotonic, align 8
  br label %done
done:
  ret void
}

; Called when a kernel's loops have run out of fuel. Returns more, or 0 if the job is to stop.
define internal i64 @refuel(ptr %worker) {
  %job.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %period.at = getelementptr %Worker, ptr %worker, i32 0, i32 6
  %period = load i32, ptr %period.at
  %watches = icmp ne i32 %period, 0
  br i1 %watches, label %time, label %answer
time:
  %last.at = getelementptr %Worker, ptr %worker, i32 0, i32 5
  %last = load i32, ptr %last.at
  %now = call i32 @clock()
  %first = icmp eq i32 %last, 0
  %since = select i1 %first, i32 %now, i32 %last
  store i32 %since, ptr %last.at
  %elapsed = sub i32 %now, %since
  %due = icmp ugt i32 %elapsed, %period
  br i1 %due, label %look, label %answer
look:
  store i32 %now, ptr %last.at
  call void @check_signals(ptr %worker)
  br label %answer
answer:
  %job = load ptr, ptr %job.at
  %stop.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %stop = load atomic i64, ptr %stop.at monotonic, align 8
  %stopped = icmp ne i64 %stop, 0
  %fuel = select i1 %stopped, i64 0, i64 32768
  ret i64 %fuel
}

; Take the first share that is still kept in so many mailboxes, or else the job's next one, and give
; its first block. A thread thus begins each job of a loop with the same blocks, which are in its cache.
define internal i64 @take(ptr %job, ptr %mailboxes, i64 %count, i64 %blocks, i64 %grain) {
entry:
  br label %search
search:
  %i = phi i64 [ 0, %entry ], [ %i.next, %look ], [ %i.next, %claim ]
  %i.next = add i64 %i, 1
  %searched = icmp eq i64 %i, %count
  br i1 %searched, label %common, label %look
look:
  %share.at = getelementptr %Mailbox, ptr %mailboxes, i64 %i, i32 5
  %seen = load atomic i64, ptr %share.at monotonic, align 8
  %gone = icmp slt i64 %seen, 0
  br i1 %gone, label %search, label %claim
claim:
  %kept = atomicrmw xchg ptr %share.at, i64 -1 monotonic
  %lost = icmp slt i64 %kept, 0
  br i1 %lost, label %search, label %done
common:
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %next = load atomic i64, ptr %next.at monotonic, align 8
  %left = icmp slt i64 %next, %blocks
  br i1 %left, label %advance, label %done
advance:
  %taken = atomicrmw add ptr %next.at, i64 %grain monotonic
  br label %done
done:
  %first = phi i64 [ %kept, %claim ], [ %next, %common ], [ %taken, %advance ]
  ret i64 %first
}

; Take blocks until none is left. The first fault stops the job.
define internal void @work(ptr %worker, ptr %job, ptr %mailboxes, i64 %count, ptr %state, i64 %period) {
entry:
  %w.0 = insertvalue %Worker zeroinitializer, i64 32768, 0
  %w.1 = insertvalue %Worker %w.0, ptr @refuel, 1
  %w.3 = insertvalue %Worker %w.1, ptr %job, 3
  %w.4 = insertvalue %Worker %w.3, ptr %state, 4
  %w.6 = insertvalue %Worker %w.4, i64 %period, 6
  store %Worker %w.6, ptr %worker
  %kernel = load ptr, ptr %job
  %args.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %args = load ptr, ptr %args.at
  %blocks.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %blocks = load i64, ptr %blocks.at
  %stop.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %grain.at = getelementptr %Job, ptr %job, i32 0, i32 7
  %grain = load i64, ptr %grain.at
  br label %take
take:
  %first = call i64 @take(ptr %job, ptr %mailboxes, i64 %count, i64 %blocks, i64 %grain)
  %end = add i64 %first, %grain
  br label %begin
begin:
  %block = phi i64 [ %first, %take ], [ %following, %advance ]
  %stop = load atomic i64, ptr %stop.at monotonic, align 8
  %exists = icmp slt i64 %block, %blocks
  %wanted = icmp eq i64 %stop, 0
  %go = and i1 %exists, %wanted
  br i1 %go, label %run, label %done
run:
  %fault = call i64 %kernel(ptr %args, i64 %block, ptr %worker)
  %fine = icmp eq i64 %fault, 0
  br i1 %fine, label %advance, label %claim
advance:
  %following = add i64 %block, 1
  %more = icmp slt i64 %following, %end
  br i1 %more, label %begin, label %take
claim:
  %before = atomicrmw xchg ptr %stop.at, i64 1 monotonic
  %won = icmp eq i64 %before, 0
  br i1 %won, label %report, label %done
report:
  %fault.at = getelementptr %Job, ptr %job, i32 0, i32 5
  store i64 %fault, ptr %fault.at
  %from = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %to = getelementptr %Job, ptr %job, i32 0, i32 6
  %details = load [4 x i64], ptr %from
  store [4 x i64] %details, ptr %to
  br label %done
done:
  ret void
}

; Wait a short while for a mailbox to leave a state, since a sleep costs more than most waits.
; It outlasts the Python between two launches, about half a millisecond. Now and then it gives way,
; since the thread that it waits for, or one of BLAS's, may need this very core. If one did, the
; wait ends: a thread that only gives way still counts as load, and drives busy ones onto one core.
define internal void @spin(ptr %mailbox, i64 %while) {
entry:
  br label %look
look:
  %spins = phi i64 [ 0, %entry ], [ %more, %again ], [ %more, %give.way ]
  call void @relax()
  %more = add i64 %spins, 1
  %state = load atomic i64, ptr %mailbox monotonic, align 8
  %same = icmp eq i64 %state, %while
  %patient = icmp ult i64 %more, 16384
  %waits = and i1 %same, %patient
  br i1 %waits, label %again, label %done
again:
  %phase = and i64 %more, 511
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %give.way, label %look
give.way:
  %wanted = call i1 @give_way()
  br i1 %wanted, label %done, label %look
done:
  ret void
}

; The whole life of a helper thread.
define void @serve(ptr %mailbox) {
entry:
  %worker = alloca %Worker
  %job.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 1
  %alarm.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 2
  %bell.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 3
  %alarm = load ptr, ptr %alarm.at
  %bell = load ptr, ptr %bell.at
  br label %idle
idle:
  call void @spin(ptr %mailbox, i64 0)
  %dozed = cmpxchg ptr %mailbox, i64 0, i64 3 seq_cst seq_cst
  %asleep = extractvalue { i64, i1 } %dozed, 1
  br i1 %asleep, label %sleep, label %accept
sleep:
  call i32 @PyThread_acquire_lock_timed(ptr %alarm, i64 -1, i32 0)
  br label %accept
accept:
  %core.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 4
  %callers = load atomic i64, ptr %core.at monotonic, align 8
  call void @move_off(i64 %callers)
  %took = cmpxchg ptr %mailbox, i64 1, i64 2 seq_cst seq_cst
  %accepted = extractvalue { i64, i1 } %took, 1
  br i1 %accepted, label %help, label %idle
help:
  %job = load ptr, ptr %job.at
  call void @work(ptr %worker, ptr %job, ptr %mailbox, i64 1, ptr null, i64 0)
  %was = atomicrmw xchg ptr %mailbox, i64 0 seq_cst
  %awaited = icmp eq i64 %was, 4
  br i1 %awaited, label %ring, label %idle
ring:
  call void @PyThread_release_lock(ptr %bell)
  br label %idle
}

define internal void @offer(ptr %mailbox, ptr %job, i64 %share) {
  %share.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 5
  store atomic i64 %share, ptr %share.at monotonic, align 8
  %job.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 1
  store ptr %job, ptr %job.at
  %core = call i64 @core()
  %core.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 4
  store atomic i64 %core, ptr %core.at monotonic, align 8
  %was = atomicrmw xchg ptr %mailbox, i64 1 seq_cst
  %asleep = icmp eq i64 %was, 3
  br i1 %asleep, label %wake, label %done
wake:
  %alarm.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 2
  %alarm = load ptr, ptr %alarm.at
  call void @PyThread_release_lock(ptr %alarm)
  br label %done
done:
  ret void
}

; Take back an offer that was not accepted, or else wait until the helper has finished.
define internal void @collect(ptr %mailbox, ptr %worker) {
entry:
  cmpxchg ptr %mailbox, i64 1, i64 0 seq_cst seq_cst
  call void @spin(ptr %mailbox, i64 2)
  %marked = cmpxchg ptr %mailbox, i64 2, i64 4 seq_cst seq_cst
  %working = extractvalue { i64, i1 } %marked, 1
  br i1 %working, label %wait, label %done
wait:
  %bell.at = getelementptr %Mailbox, ptr %mailbox, i32 0, i32 3
  %bell = load ptr, ptr %bell.at
  %status = call i32 @PyThread_acquire_lock_timed(ptr %bell, i64 50000, i32 0)
  %rang = icmp eq i32 %status, 1
  br i1 %rang, label %done, label %look
look:
  call void @check_signals(ptr %worker)
  br label %wait
done:
  ret void
}

; Run a job on the calling thread, and on the helpers of `count` mailboxes unless another caller has
; them. Called without the GIL. With no thread state, no signal handler is run.
define void @share(ptr %job, ptr %pool, i64 %wanted, i64 %period, ptr %state) {
entry:
  %worker = alloca %Worker
  %mailboxes = getelementptr %Mailbox, ptr %pool, i64 1
  %alone = icmp eq i64 %wanted, 0
  br i1 %alone, label %start, label %claim
claim:
  %was = atomicrmw xchg ptr %pool, i64 1 acquire
  %free = icmp eq i64 %was, 0
  %claimed = select i1 %free, i64 %wanted, i64 0
  br label %start
start:
  %count = phi i64 [ 0, %entry ], [ %claimed, %claim ]
  %unclaimed = icmp eq i64 %count, 0
  br i1 %unclaimed, label %work, label %keep
keep:
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %first = load i64, ptr %next.at
  %grain.at = getelementptr %Job, ptr %job, i32 0, i32 7
  %grain = load i64, ptr %grain.at
  %own.at = getelementptr %Mailbox, ptr %pool, i32 0, i32 5
  store i64 %first, ptr %own.at
  %threads = add i64 %count, 1
  %kept = mul i64 %threads, %grain
  %rest = add i64 %first, %kept
  store i64 %rest, ptr %next.at
  br label %offers
offers:
  %i = phi i64 [ 0, %keep ], [ %i.next, %offer ]
  %before = phi i64 [ %first, %keep ], [ %share, %offer ]
  %all.offered = icmp eq i64 %i, %count
  br i1 %all.offered, label %work, label %offer
offer:
  %to = getelementptr %Mailbox, ptr %mailboxes, i64 %i
  %share = add i64 %before, %grain
  call void @offer(ptr %to, ptr %job, i64 %share)
  %i.next = add i64 %i, 1
  br label %offers
work:
  %shares = phi i64 [ 0, %start ], [ %threads, %offers ]
  call void @work(ptr %worker, ptr %job, ptr %pool, i64 %shares, ptr %state, i64 %period)
  br label %collects
collects:
  %j = phi i64 [ 0, %work ], [ %j.next, %collect ]
  %all.collected = icmp eq i64 %j, %count
  br i1 %all.collected, label %collected, label %collect
collect:
  %from = getelementptr %Mailbox, ptr %mailboxes, i64 %j
  call void @collect(ptr %from, ptr %worker)
  %j.next = add i64 %j, 1
  br label %collects
collected:
  br i1 %unclaimed, label %done, label %release
release:
  store atomic i64 0, ptr %pool release, align 8
  br label %done
done:
  ret void
}

; The same, called with the GIL.
define void @run(ptr %job, ptr %pool, i64 %wanted, i64 %period) {
  %state = call ptr @PyEval_SaveThread()
  call void @share(ptr %job, ptr %pool, i64 %wanted, i64 %period, ptr %state)
  call void @PyEval_RestoreThread(ptr %state)
  ret void
}
