; A kernel for the pool, which copies one row of bytes. The last row may be short.

; destination, its pitch, source, its pitch, the bytes in a row, the bytes in all
%Copy = type { ptr, i64, ptr, i64, i64, i64 }

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)

define i64 @copy_row(ptr %args, i64 %row, ptr %worker) {
  %copy = load %Copy, ptr %args
  %to.start = extractvalue %Copy %copy, 0
  %to.pitch = extractvalue %Copy %copy, 1
  %from.start = extractvalue %Copy %copy, 2
  %from.pitch = extractvalue %Copy %copy, 3
  %width = extractvalue %Copy %copy, 4
  %size = extractvalue %Copy %copy, 5
  %to.offset = mul i64 %row, %to.pitch
  %to = getelementptr i8, ptr %to.start, i64 %to.offset
  %from.offset = mul i64 %row, %from.pitch
  %from = getelementptr i8, ptr %from.start, i64 %from.offset
  %before = mul i64 %row, %width
  %left = sub i64 %size, %before
  %length = call i64 @llvm.umin.i64(i64 %left, i64 %width)
  call void @stream(ptr %to, ptr %from, i64 %length)
  ret i64 0
}

; Whole cache lines are stored past the cache, which saves reading what they held.
define internal void @stream(ptr %to, ptr %from, i64 %length) {
entry:
  %address = ptrtoint ptr %to to i64
  %negated = sub i64 0, %address
  %unaligned = and i64 %negated, 63
  %head = call i64 @llvm.umin.i64(i64 %unaligned, i64 %length)
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %head, i1 false)
  br label %look
look:
  %done = phi i64 [ %head, %entry ], [ %next, %line ]
  %to.at = getelementptr i8, ptr %to, i64 %done
  %from.at = getelementptr i8, ptr %from, i64 %done
  %left = sub i64 %length, %done
  %whole = icmp uge i64 %left, 64
  br i1 %whole, label %line, label %tail
line:
  %words = load <8 x i64>, ptr %from.at, align 1
  store <8 x i64> %words, ptr %to.at, align 64, !nontemporal !{i32 1}
  %next = add i64 %done, 64
  br label %look
tail:
  call void @llvm.memcpy.p0.p0.i64(ptr %to.at, ptr %from.at, i64 %left, i1 false)
  fence seq_cst
  ret void
}
