; On other systems than Linux the pool leaves its threads wholly to the scheduler.

define internal void @give_way() {
  ret void
}

define internal i64 @core() {
  ret i64 -1
}

define internal void @move_off(i64 %core) {
  ret void
}
