; On other systems than Linux the pool leaves its threads wholly to the scheduler.

define internal i1 @give_way() {
  ret i1 false
}

define internal i64 @core() {
  ret i64 -1
}

define internal void @move_off(i64 %core) {
  ret void
}
