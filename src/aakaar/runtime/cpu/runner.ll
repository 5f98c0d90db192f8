; Runs a plan's steps, sharing each step's tasks among threads. See runner.py for the tables.
;
; The shared state is 64-bit words, with a cache line for each thing that is written:
;   0       the chunks not yet claimed: the first in the low half, the end in the high half
;   16      how many chunks are done
;   32..37  the job: function, arguments, tasks, chunks, scratch, scratch bytes a thread
;   40..42  the OpenMP runtime whose threads are the workers, if there is one: see openmp.ll
;   48..55  the watch for Ctrl-C, which watch.ll describes
; A worker's record is: the state, its number, its lock, and its mode: awake, asleep on that lock,
; or dismissed.

declare i32 @acquire_lock(ptr, i32)
declare void @release_lock(ptr)
declare i32 @yield_core()
declare ptr @memcpy(ptr, ptr, i64)

; The built-in kernel for a copy step. Its arguments are the destination and the source.
define void @copy(ptr %arguments, i64 %first, i64 %end, ptr %scratch, ptr %watch) nounwind {
  %destination = load ptr, ptr %arguments
  %source.at = getelementptr i64, ptr %arguments, i64 1
  %source = load ptr, ptr %source.at
  %to = getelementptr i8, ptr %destination, i64 %first
  %from = getelementptr i8, ptr %source, i64 %first
  %count = sub i64 %end, %first
  call ptr @memcpy(ptr %to, ptr %from, i64 %count)
  ret void
}

; Claim and run one chunk, or return false. Even threads take from the front and odd ones from the
; back, so that a thread meets the same data from kernel to kernel. The job is read only after a
; claim, when it cannot end, so a thread that is slow to arrive holds nobody up.
define internal i1 @work(ptr %state, i64 %thread) nounwind noinline {
entry:
  %odd = trunc i64 %thread to i1
  br label %look
look:
  %range = load atomic i64, ptr %state acquire, align 8
  %front = and i64 %range, 4294967295
  %back = lshr i64 %range, 32
  %left = icmp ult i64 %front, %back
  br i1 %left, label %claim, label %idle
claim:
  %change = select i1 %odd, i64 -4294967296, i64 1
  %rest = add i64 %range, %change
  %swap = cmpxchg ptr %state, i64 %range, i64 %rest acq_rel acquire
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %last = sub i64 %back, 1
  %chunk = select i1 %odd, i64 %last, i64 %front
  %job.at = getelementptr i64, ptr %state, i64 32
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
  %watch = getelementptr i64, ptr %state, i64 48
  call void %function(ptr %arguments, i64 %first, i64 %end, ptr %own, ptr %watch)
  %done.at = getelementptr i64, ptr %state, i64 16
  atomicrmw add ptr %done.at, i64 1 release
  ret i1 true
idle:
  ret i1 false
}

; A worker's life, until it is dismissed. It spins for a while, since the next kernel is usually
; near, and then sleeps. Missing a job costs only speed: the caller does what nobody else claims.
define void @serve(ptr %worker) nounwind {
entry:
  %state = load ptr, ptr %worker
  %thread.at = getelementptr i64, ptr %worker, i64 1
  %thread = load i64, ptr %thread.at
  %lock.at = getelementptr i64, ptr %worker, i64 2
  %lock = load ptr, ptr %lock.at
  %mode.at = getelementptr i64, ptr %worker, i64 3
  br label %poll
poll:
  %spins = phi i64 [0, %entry], [0, %poll], [%more, %wait], [0, %sleep]
  %worked = call i1 @work(ptr %state, i64 %thread)
  br i1 %worked, label %poll, label %idle
idle:
  %mode = load atomic i64, ptr %mode.at monotonic, align 8
  %is_dismissed = icmp eq i64 %mode, DISMISSED
  br i1 %is_dismissed, label %exit, label %wait
wait:
  PAUSE
  %more = add i64 %spins, 1
  %patient = icmp ult i64 %more, 8192
  br i1 %patient, label %poll, label %retire
retire: ; by a swap, since a dismissal that it missed would leave it asleep for ever
  %swap = cmpxchg ptr %mode.at, i64 AWAKE, i64 ASLEEP seq_cst seq_cst
  %is_asleep = extractvalue { i64, i1 } %swap, 1
  br i1 %is_asleep, label %sleep, label %exit
sleep:
  call i32 @acquire_lock(ptr %lock, i32 1)
  br label %poll
exit:
  ret void
}

; Give each worker a new mode, and wake those that sleep.
define internal void @wake(ptr %workers, i64 %mode) nounwind noinline {
entry:
  br label %next
next:
  %entry.at = phi ptr [%workers, %entry], [%rest, %test], [%rest, %set], [%rest, %release]
  %rest = getelementptr ptr, ptr %entry.at, i64 1
  %worker = load ptr, ptr %entry.at
  %finished = icmp eq ptr %worker, null
  br i1 %finished, label %exit, label %test
test: ; a write would take the cache line from a worker that spins on it
  %mode.at = getelementptr i64, ptr %worker, i64 3
  %seen = load atomic i64, ptr %mode.at seq_cst, align 8
  %is_same = icmp eq i64 %seen, %mode
  br i1 %is_same, label %next, label %set
set:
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

define internal void @share(ptr %state, ptr %workers, i64 %chunks) nounwind noinline {
entry:
  %done.at = getelementptr i64, ptr %state, i64 16
  %watch = getelementptr i64, ptr %state, i64 48
  store atomic i64 0, ptr %done.at monotonic, align 8
  %range = shl i64 %chunks, 32
  store atomic i64 %range, ptr %state seq_cst, align 8
  call void @wake(ptr %workers, i64 AWAKE)
  br label %help
help:
  %worked = call i1 @work(ptr %state, i64 0)
  br i1 %worked, label %between, label %join
between:
  %stops = call i1 @poll(ptr %watch)
  br i1 %stops, label %cancel, label %help
cancel: ; the chunks that nobody has claimed count as done
  %unclaimed = atomicrmw xchg ptr %state, i64 0 seq_cst
  %front = and i64 %unclaimed, 4294967295
  %back = lshr i64 %unclaimed, 32
  %dropped = sub i64 %back, %front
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

; Returns 0, or the word at which the step whose check failed ends, or -1 if Ctrl-C stopped it.
define i64 @run(ptr %steps, ptr %frame) nounwind {
entry:
  %context = load { i64, ptr, ptr, ptr, ptr }, ptr %frame
  %status = extractvalue { i64, ptr, ptr, ptr, ptr } %context, 1
  %scratch = extractvalue { i64, ptr, ptr, ptr, ptr } %context, 2
  %state = extractvalue { i64, ptr, ptr, ptr, ptr } %context, 3
  %workers = extractvalue { i64, ptr, ptr, ptr, ptr } %context, 4
  %watch = getelementptr i64, ptr %state, i64 48
  %stop.at = getelementptr i64, ptr %watch, i64 1
  %committed.at = getelementptr i64, ptr %watch, i64 2
  store [4 x i64] zeroinitializer, ptr %stop.at
  store i64 0, ptr %status
  br label %fetch
fetch:
  %number = phi i64 [1, %entry], [%number.next, %verify], [%number, %jump]
  %step = phi ptr [%steps, %entry], [%step.next, %verify], [%target, %jump]
  %function = load ptr, ptr %step
  %is_call = icmp ne ptr %function, null
  br i1 %is_call, label %begin, label %end
end: ; of a loop or of the plan. Calls do not pay for telling which
  %distance.at = getelementptr i64, ptr %step, i64 1
  %distance = load i64, ptr %distance.at
  %finished = icmp eq i64 %distance, 0
  br i1 %finished, label %succeed, label %jump
jump: ; a loop leaves its counter at 0, for the next
  %loop = load [4 x i64], ptr %step
  %counter.slot = extractvalue [4 x i64] %loop, 2
  %turns = extractvalue [4 x i64] %loop, 3
  %counter.at = getelementptr i64, ptr %frame, i64 %counter.slot
  %counter = load i64, ptr %counter.at
  %counted = add i64 %counter, 1
  %again = icmp slt i64 %counted, %turns
  %counter.next = select i1 %again, i64 %counted, i64 0
  store i64 %counter.next, ptr %counter.at
  %move = select i1 %again, i64 %distance, i64 4
  %target = getelementptr i64, ptr %step, i64 %move
  br label %fetch
begin:
  %head = load [6 x i64], ptr %step
  %tasks = extractvalue [6 x i64] %head, 1
  %chunks = extractvalue [6 x i64] %head, 2
  %bytes = extractvalue [6 x i64] %head, 3
  %overwrites = extractvalue [6 x i64] %head, 4
  %count = extractvalue [6 x i64] %head, 5
  %committed = load i64, ptr %committed.at
  %committed.now = or i64 %committed, %overwrites
  store i64 %committed.now, ptr %committed.at
  %sources = getelementptr i64, ptr %step, i64 6
  %arguments = getelementptr [2 x i64], ptr %sources, i64 %count
  %step.next = getelementptr i64, ptr %arguments, i64 %count
  br label %gather
gather:
  %n = phi i64 [0, %begin], [%n.next, %gather]
  %source.at = getelementptr [2 x i64], ptr %sources, i64 %n
  %source = load [2 x i64], ptr %source.at
  %slot = extractvalue [2 x i64] %source, 0
  %addend = extractvalue [2 x i64] %source, 1
  %word.at = getelementptr i64, ptr %frame, i64 %slot
  %word = load i64, ptr %word.at
  %argument = add i64 %word, %addend
  %argument.at = getelementptr i64, ptr %arguments, i64 %n
  store i64 %argument, ptr %argument.at
  %n.next = add i64 %n, 1
  %gathered = icmp eq i64 %n.next, %count
  br i1 %gathered, label %choose, label %gather
choose:
  %alone = icmp eq i64 %chunks, 1
  br i1 %alone, label %inline, label %shared
inline:
  call void %function(ptr %arguments, i64 0, i64 %tasks, ptr %scratch, ptr %watch)
  br label %check
shared:
  %job.0 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } poison, ptr %function, 0
  %job.1 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.0, ptr %arguments, 1
  %job.2 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.1, i64 %tasks, 2
  %job.3 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.2, i64 %chunks, 3
  %job.4 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.3, ptr %scratch, 4
  %job.5 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.4, i64 %bytes, 5
  %job.at = getelementptr i64, ptr %state, i64 32
  store { ptr, ptr, i64, i64, ptr, i64 } %job.5, ptr %job.at
  call void @share(ptr %state, ptr %workers, i64 %chunks)
  br label %check
check: ; even a call of `poll` would show in a plan of tiny steps
  %turn = and i64 %number, 7
  %is_eighth = icmp eq i64 %turn, 0
  br i1 %is_eighth, label %look, label %heed
look:
  call void @look(ptr %watch)
  br label %heed
heed:
  %stopping = load i64, ptr %stop.at
  %goes_on = icmp eq i64 %stopping, 0
  br i1 %goes_on, label %verify, label %stop
verify:
  %flag = load i64, ptr %status
  %number.next = add i64 %number, 1
  %sound = icmp eq i64 %flag, 0
  br i1 %sound, label %fetch, label %fail
stop:
  ret i64 -1
fail:
  %from = ptrtoint ptr %steps to i64
  %to = ptrtoint ptr %step.next to i64
  %span = sub i64 %to, %from
  %words = lshr i64 %span, 3
  ret i64 %words
succeed:
  ret i64 0
}
