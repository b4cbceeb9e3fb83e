; What the worker pool asks of Linux.

declare i32 @sched_yield()
declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)

define internal void @give_way() {
  call i32 @sched_yield()
  ret void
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
