; Shares a step's tasks between the thread that runs the plan and the workers.
;
; Each running plan has a seat. That is 64-bit words, with a cache line for each thing that is written:
;   0       the chunks not yet claimed: the first in the low half, the end in the high half
;   1       the next seat that the same workers serve, or null
;   16      how many chunks are done
;   32..37  the job: function, arguments, tasks, chunks, scratch, scratch bytes a thread
;   40      the addresses of the workers' records, which end in null
;   41..43  the OpenMP runtime whose threads are the workers, if there is one: see openmp.ll
;   48..55  the watch for Ctrl-C, which watch.ll describes
;   64..66  the status, which runner.py describes
; A worker's record is: the first seat, its number, its lock, its mode (awake, asleep on that lock,
; or dismissed), and the largest crowd that leaves it a core.

declare i32 @acquire_lock(ptr, i32)
declare void @release_lock(ptr)
declare i32 @yield_core()
declare i64 @llvm.smax.i64(i64, i64)

@cores = internal global i64 1
@callers = internal global i64 0, align 128 ; the threads that are running a plan
@crowd = internal global i64 1, align 128 ; the most callers that there have lately been at once
@crowd.until = internal global i64 0, align 128

; At the start, and in a forked child, which has none of its parent's other threads.
define void @reset(i64 %cores) nounwind {
  store i64 %cores, ptr @cores
  store i64 0, ptr @callers
  store i64 1, ptr @crowd
  ret void
}

; Bring the crowd up to date, and return it. It shrinks only after 2 ms, as a thread that serves
; requests needs its core between two plans too.
define internal i64 @count_crowd() nounwind noinline {
entry:
  %callers = load atomic i64, ptr @callers monotonic, align 8
  %crowd = load atomic i64, ptr @crowd monotonic, align 8
  %either = or i64 %callers, %crowd
  %is_alone = icmp eq i64 %either, 1
  br i1 %is_alone, label %keep, label %compare
compare:
  %now = call i64 @now()
  %until = load atomic i64, ptr @crowd.until monotonic, align 8
  %is_stale = icmp sgt i64 %now, %until
  %is_as_large = icmp uge i64 %callers, %crowd
  %is_news = or i1 %is_stale, %is_as_large
  br i1 %is_news, label %renew, label %keep
renew:
  %later = add i64 %now, 2000000
  store atomic i64 %later, ptr @crowd.until monotonic, align 8
  %is_same = icmp eq i64 %callers, %crowd
  br i1 %is_same, label %keep, label %change
change: ; a write takes the cache line from every worker
  store atomic i64 %callers, ptr @crowd monotonic, align 8
  ret i64 %callers
keep:
  ret i64 %crowd
}

; A caller comes, and learns the crowd.
define internal i64 @arrive() nounwind {
  atomicrmw add ptr @callers, i64 1 monotonic
  call void @pass_on()
  %crowd = call i64 @count_crowd()
  ret i64 %crowd
}

define internal void @leave() nounwind {
  call void @take_over()
  atomicrmw sub ptr @callers, i64 1 monotonic
  ret void
}

define internal i64 @count_chunks(i64 %range) nounwind {
  %front = and i64 %range, 4294967295
  %back = ashr i64 %range, 32
  %count = sub i64 %back, %front
  ret i64 %count
}

; Claim and run one chunk, or return false. Even threads take from the front and odd ones from the
; back, so that a thread meets the same data from kernel to kernel. The job is read only after a
; claim, when it cannot end, so a thread that is slow to arrive holds nobody up.
define internal i1 @work(ptr %seat, i64 %thread, i1 %has_slept) nounwind noinline {
entry:
  %odd = trunc i64 %thread to i1
  %seen = load atomic i64, ptr %seat monotonic, align 8
  %seen.count = call i64 @count_chunks(i64 %seen)
  %has_any = icmp sgt i64 %seen.count, 0
  br i1 %has_any, label %claim, label %idle
claim: ; by adding, which never has to be tried again. A thread that is too late leaves less than none
  %change = select i1 %odd, i64 -4294967296, i64 1
  %range = atomicrmw add ptr %seat, i64 %change acq_rel
  %count = call i64 @count_chunks(i64 %range)
  %won = icmp sgt i64 %count, 0
  br i1 %won, label %claimed, label %idle
claimed:
  %has_more = icmp sgt i64 %count, 1
  %wakes = and i1 %has_slept, %has_more
  br i1 %wakes, label %wake, label %run
wake:
  call void @wake(ptr %seat)
  br label %run
run:
  %front = and i64 %range, 4294967295
  %back = ashr i64 %range, 32
  %last = sub i64 %back, 1
  %chunk = select i1 %odd, i64 %last, i64 %front
  %job.at = getelementptr i64, ptr %seat, i64 32
  %job = load { ptr, ptr, i64, i64, ptr, i64 }, ptr %job.at
  %function = extractvalue { ptr, ptr, i64, i64, ptr, i64 } %job, 0
  %arguments = extractvalue { ptr, ptr, i64, i64, ptr, i64 } %job, 1
  %tasks = extractvalue { ptr, ptr, i64, i64, ptr, i64 } %job, 2
  %chunks = extractvalue { ptr, ptr, i64, i64, ptr, i64 } %job, 3
  %scratch = extractvalue { ptr, ptr, i64, i64, ptr, i64 } %job, 4
  %bytes = extractvalue { ptr, ptr, i64, i64, ptr, i64 } %job, 5
  %each = udiv i64 %tasks, %chunks ; chunk * tasks could overflow
  %extra = urem i64 %tasks, %chunks
  %whole = mul i64 %chunk, %each
  %before = mul i64 %chunk, %extra
  %after = add i64 %before, %extra
  %extra.before = udiv i64 %before, %chunks
  %extra.after = udiv i64 %after, %chunks
  %first = add i64 %whole, %extra.before
  %whole.after = add i64 %whole, %each
  %end = add i64 %whole.after, %extra.after
  %skip = mul i64 %thread, %bytes
  %own = getelementptr i8, ptr %scratch, i64 %skip
  %watch = getelementptr i64, ptr %seat, i64 48
  call void %function(ptr %arguments, i64 %first, i64 %end, ptr %own, ptr %watch)
  %done.at = getelementptr i64, ptr %seat, i64 16
  atomicrmw add ptr %done.at, i64 1 release
  ret i1 true
idle:
  ret i1 false
}

; A worker's life, until it is dismissed. It goes round the seats, taking one chunk from each. It
; spins for a while, since the next kernel is usually near, and then sleeps; at once, if a caller
; needs its core. Missing a job costs only speed: the caller does what nobody else claims.
define void @serve(ptr %worker) nounwind {
entry:
  %record = load { ptr, i64, ptr }, ptr %worker
  %first = extractvalue { ptr, i64, ptr } %record, 0
  %thread = extractvalue { ptr, i64, ptr } %record, 1
  %lock = extractvalue { ptr, i64, ptr } %record, 2
  %mode.at = getelementptr i64, ptr %worker, i64 3
  %most.at = getelementptr i64, ptr %worker, i64 4
  %most = load i64, ptr %most.at
  br label %round
round:
  %spins = phi i64 [0, %entry], [0, %finish], [%more, %wait], [0, %sleep]
  %has_slept = phi i1 [false, %entry], [false, %finish], [false, %wait], [true, %sleep]
  %mode = load atomic i64, ptr %mode.at monotonic, align 8
  %is_dismissed = icmp eq i64 %mode, DISMISSED
  br i1 %is_dismissed, label %exit, label %count
count:
  %crowd = load atomic i64, ptr @crowd monotonic, align 8
  %has_core = icmp ule i64 %crowd, %most
  br i1 %has_core, label %visit, label %retire
visit:
  %seat = phi ptr [%first, %count], [%next, %visit]
  %had_worked = phi i1 [false, %count], [%has_worked, %visit]
  %worked = call i1 @work(ptr %seat, i64 %thread, i1 %has_slept)
  %has_worked = or i1 %had_worked, %worked
  %next.at = getelementptr i64, ptr %seat, i64 1
  %next = load atomic ptr, ptr %next.at acquire, align 8
  %is_last = icmp eq ptr %next, null
  br i1 %is_last, label %finish, label %visit
finish:
  br i1 %has_worked, label %round, label %wait
wait:
  PAUSE
  %more = add i64 %spins, 1
  %patient = icmp ult i64 %more, 8192
  br i1 %patient, label %round, label %retire
retire: ; by a swap, since a dismissal that it missed would leave it asleep for ever
  %swap = cmpxchg ptr %mode.at, i64 AWAKE, i64 ASLEEP seq_cst seq_cst
  %is_asleep = extractvalue { i64, i1 } %swap, 1
  br i1 %is_asleep, label %sleep, label %exit
sleep:
  call i32 @acquire_lock(ptr %lock, i32 1)
  br label %round
exit:
  ret void
}

; Wake two of a seat's workers, if so many sleep that have a core. Each that finds work wakes two more.
define internal void @wake(ptr %seat) nounwind noinline {
entry:
  %crowd = load atomic i64, ptr @crowd monotonic, align 8
  %workers.at = getelementptr i64, ptr %seat, i64 40
  %workers = load ptr, ptr %workers.at
  br label %next
next:
  %entry.at = phi ptr [%workers, %entry], [%rest, %test], [%rest, %set], [%rest, %release]
  %is_second = phi i1 [false, %entry], [%is_second, %test], [%is_second, %set], [true, %release]
  %rest = getelementptr ptr, ptr %entry.at, i64 1
  %worker = load ptr, ptr %entry.at
  %finished = icmp eq ptr %worker, null
  br i1 %finished, label %exit, label %count
count: ; the later ones need a smaller crowd still
  %most.at = getelementptr i64, ptr %worker, i64 4
  %most = load i64, ptr %most.at
  %has_core = icmp ule i64 %crowd, %most
  br i1 %has_core, label %test, label %exit
test: ; a write would take the cache line from a worker that spins on it
  %mode.at = getelementptr i64, ptr %worker, i64 3
  %seen = load atomic i64, ptr %mode.at seq_cst, align 8
  %is_asleep = icmp eq i64 %seen, ASLEEP
  br i1 %is_asleep, label %set, label %next
set:
  %swap = cmpxchg ptr %mode.at, i64 ASLEEP, i64 AWAKE seq_cst seq_cst
  %was_asleep = extractvalue { i64, i1 } %swap, 1
  br i1 %was_asleep, label %release, label %next
release:
  %lock.at = getelementptr i64, ptr %worker, i64 2
  %lock = load ptr, ptr %lock.at
  call void @release_lock(ptr %lock)
  br i1 %is_second, label %exit, label %next
exit:
  ret void
}

; Run the seat's job, with whatever help comes.
define internal void @share(ptr %seat, i64 %chunks) nounwind noinline {
entry:
  %done.at = getelementptr i64, ptr %seat, i64 16
  %watch = getelementptr i64, ptr %seat, i64 48
  store atomic i64 0, ptr %done.at monotonic, align 8
  %range = shl i64 %chunks, 32
  store atomic i64 %range, ptr %seat seq_cst, align 8
  %crowd.first = call i64 @count_crowd()
  br label %muster
muster:
  %crowd.new = phi i64 [%crowd.first, %entry], [%crowd.now, %recount]
  call void @wake(ptr %seat)
  br label %help
help:
  %crowd = phi i64 [%crowd.new, %muster], [%crowd.now, %recount]
  %worked = call i1 @work(ptr %seat, i64 0, i1 false)
  br i1 %worked, label %between, label %join
between:
  %stops = call i1 @poll(ptr %watch)
  br i1 %stops, label %cancel, label %recount
recount: ; a caller that has left has freed a core
  %crowd.now = call i64 @count_crowd()
  %has_shrunk = icmp ult i64 %crowd.now, %crowd
  br i1 %has_shrunk, label %muster, label %help
cancel: ; the chunks that nobody has claimed count as done
  %unclaimed = atomicrmw xchg ptr %seat, i64 0 seq_cst
  %left = call i64 @count_chunks(i64 %unclaimed)
  %dropped = call i64 @llvm.smax.i64(i64 %left, i64 0)
  atomicrmw add ptr %done.at, i64 %dropped monotonic
  br label %join
join:
  %spins = phi i64 [0, %help], [0, %cancel], [%more, %wait], [0, %yield]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %all = icmp eq i64 %done, %chunks
  br i1 %all, label %exit, label %wait
wait:
  PAUSE
  %more = add i64 %spins, 1
  %patient = icmp ult i64 %more, 1024
  br i1 %patient, label %join, label %yield
yield:
  call i32 @yield_core()
  call i1 @poll(ptr %watch) ; for the workers, which cannot see a signal
  br label %join
exit:
  ret void
}
