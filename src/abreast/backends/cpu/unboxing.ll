; Copy the first %count items of a list or tuple into %out, while their type is exactly %type.
; Return how many that were. The caller holds the GIL, and %get borrows an item.

declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)

define i64 @unbox(ptr %items, ptr %get, i64 %count, ptr %type, i64 %type_at, i64 %floats, ptr %out) {
start:
  %flag = alloca i32
  %are_floats = icmp ne i64 %floats, 0
  br label %head

head:
  %i = phi i64 [0, %start], [%next, %as_float], [%next, %as_int]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %fetch, label %done

fetch:
  %next = add i64 %i, 1
  %place = getelementptr i64, ptr %out, i64 %i
  %item = call ptr %get(ptr %items, i64 %i)
  %exists = icmp ne ptr %item, null
  br i1 %exists, label %test, label %done

test:
  %field = getelementptr i8, ptr %item, i64 %type_at
  %own = load ptr, ptr %field
  %same = icmp eq ptr %own, %type
  br i1 %same, label %convert, label %done

convert:
  br i1 %are_floats, label %as_float, label %as_int

as_float:
  %float = call double @PyFloat_AsDouble(ptr %item)
  store double %float, ptr %place
  br label %head

as_int:
  %int = call i64 @PyLong_AsLongLongAndOverflow(ptr %item, ptr %flag)
  store i64 %int, ptr %place
  %overflow = load i32, ptr %flag
  %fits = icmp eq i32 %overflow, 0
  br i1 %fits, label %head, label %done

done:
  ret i64 %i
}
