; A kernel for the pool, which copies one block of a run of bytes.

; destination, source, size, the size of a block
%Move = type { ptr, ptr, i64, i64 }

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)

define i64 @move(ptr %args, i64 %block, ptr %worker) {
  %move = load %Move, ptr %args
  %destination = extractvalue %Move %move, 0
  %source = extractvalue %Move %move, 1
  %size = extractvalue %Move %move, 2
  %most = extractvalue %Move %move, 3
  %offset = mul i64 %block, %most
  %left = sub i64 %size, %offset
  %length = call i64 @llvm.umin.i64(i64 %left, i64 %most)
  %to = getelementptr i8, ptr %destination, i64 %offset
  %from = getelementptr i8, ptr %source, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %length, i1 false)
  ret i64 0
}
