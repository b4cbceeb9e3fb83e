; What the worker pool asks of Linux.

declare i32 @getrusage(i32, ptr)
declare i32 @sched_yield()
declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)

; How often this thread has lost its core while it could have run.
define internal i64 @preemptions() {
  %usage = alloca [18 x i64]
  %count.at = getelementptr i64, ptr %usage, i64 17
  store i64 0, ptr %count.at
  call i32 @getrusage(i32 1, ptr %usage) ; RUSAGE_THREAD
  %count = load i64, ptr %count.at
  ret i64 %count
}

; Offer the core to other threads, and return whether one of them took it.
define internal i1 @give_way() {
  %before = call i64 @preemptions()
  call i32 @sched_yield()
  %after = call i64 @preemptions()
  %wanted = icmp ne i64 %after, %before
  ret i1 %wanted
}

define internal i64 @core() {
  %core = call i32 @sched_getcpu()
  %wide = sext i32 %core to i64
  ret i64 %wide
}

; In a virtual machine Linux often wakes a thread on its waker's core, and leaves it there for many
; milliseconds while others are idle. Forbidding that core for a moment moves the thread at once.
define internal void @move_off(i64 %core) {
entry:
  %allowed = alloca [16 x i64]
  %own = call i64 @core()
  %shared = icmp eq i64 %own, %core
  %known = icmp ult i64 %core, 1024
  %moves = and i1 %shared, %known
  br i1 %moves, label %ask, label %done
ask:
  %status = call i32 @sched_getaffinity(i32 0, i64 128, ptr %allowed)
  %told = icmp eq i32 %status, 0
  br i1 %told, label %move, label %done
move:
  %word = lshr i64 %core, 6
  %place = and i64 %core, 63
  %bit = shl i64 1, %place
  %at = getelementptr i64, ptr %allowed, i64 %word
  %with = load i64, ptr %at
  %without = xor i64 %with, %bit
  store i64 %without, ptr %at
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  store i64 %with, ptr %at
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  br label %done
done:
  ret void
}
