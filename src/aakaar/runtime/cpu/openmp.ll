; Runs a plan as one parallel region of another library's OpenMP runtime, whose threads stand in for
; our workers. The region may have fewer than were asked for: the others then claim more chunks.
;
; Words 40 to 42 of the shared state are `GOMP_parallel`, `omp_get_thread_num` and the team's size.

; What each thread of the region does. Thread 0 is the caller, and so is the one that sees Ctrl-C.
define internal void @take_part(ptr %region.at) nounwind {
entry:
  %region = load { ptr, ptr, ptr, ptr }, ptr %region.at
  %workers = extractvalue { ptr, ptr, ptr, ptr } %region, 2
  %thread_number = extractvalue { ptr, ptr, ptr, ptr } %region, 3
  %thread = call i32 %thread_number()
  %is_caller = icmp eq i32 %thread, 0
  br i1 %is_caller, label %lead, label %help
lead:
  %steps = extractvalue { ptr, ptr, ptr, ptr } %region, 0
  %frame = extractvalue { ptr, ptr, ptr, ptr } %region, 1
  %result = call i64 @run(ptr %steps, ptr %frame)
  %result.at = getelementptr i64, ptr %region.at, i64 4
  store i64 %result, ptr %result.at
  call void @wake(ptr %workers, i64 DISMISSED)
  ret void
help:
  %position = sub i32 %thread, 1
  %worker.at = getelementptr ptr, ptr %workers, i32 %position
  %worker = load ptr, ptr %worker.at
  call void @serve(ptr %worker)
  ret void
}

; Takes and returns what `run` does.
define i64 @run_as_region(ptr %steps, ptr %frame) nounwind {
  %region.at = alloca { ptr, ptr, ptr, ptr, i64 } ; steps, frame, workers, thread_number, result
  %context = load { i64, ptr, ptr, ptr, ptr }, ptr %frame
  %state = extractvalue { i64, ptr, ptr, ptr, ptr } %context, 3
  %workers = extractvalue { i64, ptr, ptr, ptr, ptr } %context, 4
  %openmp.at = getelementptr i64, ptr %state, i64 40
  %openmp = load { ptr, ptr, i64 }, ptr %openmp.at
  %parallel = extractvalue { ptr, ptr, i64 } %openmp, 0
  %thread_number = extractvalue { ptr, ptr, i64 } %openmp, 1
  %threads.wide = extractvalue { ptr, ptr, i64 } %openmp, 2
  %threads = trunc i64 %threads.wide to i32
  %region.0 = insertvalue { ptr, ptr, ptr, ptr } poison, ptr %steps, 0
  %region.1 = insertvalue { ptr, ptr, ptr, ptr } %region.0, ptr %frame, 1
  %region.2 = insertvalue { ptr, ptr, ptr, ptr } %region.1, ptr %workers, 2
  %region.3 = insertvalue { ptr, ptr, ptr, ptr } %region.2, ptr %thread_number, 3
  store { ptr, ptr, ptr, ptr } %region.3, ptr %region.at
  call void @wake(ptr %workers, i64 AWAKE) ; the last region left them dismissed
  call void %parallel(ptr @take_part, ptr %region.at, i32 %threads, i32 0)
  %result.at = getelementptr i64, ptr %region.at, i64 4
  %result = load i64, ptr %result.at
  ret i64 %result
}
