; Runs a plan as one parallel region of another library's OpenMP runtime, whose threads stand in for
; our workers. The region may have fewer than were asked for: the others then claim more chunks.
; Each caller has its own team there, so each seat has its own records of workers.
;
; Words 41 to 43 of the seat are `GOMP_parallel`, `omp_get_thread_num` and the team's size.

; Give each of a seat's workers a new mode, and wake those that sleep.
define internal void @set_modes(ptr %seat, i64 %mode) nounwind noinline {
entry:
  %workers.at = getelementptr i64, ptr %seat, i64 40
  %workers = load ptr, ptr %workers.at
  br label %next
next:
  %entry.at = phi ptr [%workers, %entry], [%rest, %set], [%rest, %release]
  %rest = getelementptr ptr, ptr %entry.at, i64 1
  %worker = load ptr, ptr %entry.at
  %finished = icmp eq ptr %worker, null
  br i1 %finished, label %exit, label %set
set:
  %mode.at = getelementptr i64, ptr %worker, i64 3
  %before = atomicrmw xchg ptr %mode.at, i64 %mode seq_cst
  %was_asleep = icmp eq i64 %before, ASLEEP
  br i1 %was_asleep, label %release, label %next
release:
  %lock.at = getelementptr i64, ptr %worker, i64 2
  %lock = load ptr, ptr %lock.at
  call void @release_lock(ptr %lock)
  br label %next
exit:
  ret void
}

; What each thread of the region does. Thread 0 is the caller, and so is the one that sees Ctrl-C.
define internal void @take_part(ptr %region.at) nounwind {
entry:
  %region = load { ptr, ptr, ptr }, ptr %region.at
  %seat = extractvalue { ptr, ptr, ptr } %region, 2
  %team.at = getelementptr i64, ptr %seat, i64 40
  %team = load { ptr, ptr, ptr }, ptr %team.at
  %thread_number = extractvalue { ptr, ptr, ptr } %team, 2
  %thread = call i32 %thread_number()
  %is_caller = icmp eq i32 %thread, 0
  br i1 %is_caller, label %lead, label %help
lead:
  %steps = extractvalue { ptr, ptr, ptr } %region, 0
  %frame = extractvalue { ptr, ptr, ptr } %region, 1
  %result = call i64 @start(ptr %steps, ptr %frame)
  %result.at = getelementptr i64, ptr %region.at, i64 3
  store i64 %result, ptr %result.at
  call void @set_modes(ptr %seat, i64 DISMISSED)
  ret void
help:
  %workers = extractvalue { ptr, ptr, ptr } %team, 0
  %position = sub i32 %thread, 1
  %worker.at = getelementptr ptr, ptr %workers, i32 %position
  %worker = load ptr, ptr %worker.at
  call void @serve(ptr %worker)
  ret void
}

; Takes and returns what `run` does.
define i64 @run_as_region(ptr %steps, ptr %frame) nounwind {
entry:
  %region.at = alloca { ptr, ptr, ptr, i64 } ; steps, frame, seat, result
  %seat.at = getelementptr i64, ptr %frame, i64 3
  %seat = load ptr, ptr %seat.at
  %openmp.at = getelementptr i64, ptr %seat, i64 41
  %openmp = load { ptr, ptr, i64 }, ptr %openmp.at
  %parallel = extractvalue { ptr, ptr, i64 } %openmp, 0
  %threads.wide = extractvalue { ptr, ptr, i64 } %openmp, 2
  %crowd = call i64 @arrive()
  %pairs = lshr i64 %threads.wide, 1
  %has_help = icmp ule i64 %crowd, %pairs
  br i1 %has_help, label %open, label %alone
open:
  %threads = trunc i64 %threads.wide to i32
  %region.0 = insertvalue { ptr, ptr, ptr } poison, ptr %steps, 0
  %region.1 = insertvalue { ptr, ptr, ptr } %region.0, ptr %frame, 1
  %region.2 = insertvalue { ptr, ptr, ptr } %region.1, ptr %seat, 2
  store { ptr, ptr, ptr } %region.2, ptr %region.at
  call void @set_modes(ptr %seat, i64 AWAKE) ; the last region left them dismissed
  call void %parallel(ptr @take_part, ptr %region.at, i32 %threads, i32 0)
  %result.at = getelementptr i64, ptr %region.at, i64 3
  %result.shared = load i64, ptr %result.at
  br label %exit
alone: ; the other callers leave no core for a worker
  %result.alone = call i64 @start(ptr %steps, ptr %frame)
  br label %exit
exit:
  %result = phi i64 [%result.shared, %open], [%result.alone, %alone]
  call void @leave()
  ret i64 %result
}
