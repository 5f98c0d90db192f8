; Runs a plan's steps. See runner.py for the tables, and pool.ll for the seat.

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

; Store `frame[slot] + addend` for each of `count` pairs.
define internal void @gather(ptr %to, ptr %frame, ptr %pairs, i64 %count) nounwind {
entry:
  %is_empty = icmp eq i64 %count, 0
  br i1 %is_empty, label %exit, label %next
next:
  %n = phi i64 [0, %entry], [%n.next, %next]
  %pair.at = getelementptr [2 x i64], ptr %pairs, i64 %n
  %pair = load [2 x i64], ptr %pair.at
  %slot = extractvalue [2 x i64] %pair, 0
  %addend = extractvalue [2 x i64] %pair, 1
  %word.at = getelementptr i64, ptr %frame, i64 %slot
  %word = load i64, ptr %word.at
  %argument = add i64 %word, %addend
  %argument.at = getelementptr i64, ptr %to, i64 %n
  store i64 %argument, ptr %argument.at
  %n.next = add i64 %n, 1
  %gathered = icmp eq i64 %n.next, %count
  br i1 %gathered, label %exit, label %next
exit:
  ret void
}

; Run another table, on a frame that is made in `room`. Returns the address of the next step.
define internal ptr @call(ptr %step, ptr %frame, ptr %room) nounwind {
entry:
  %head = load { i64, i64, ptr, i64, i64 }, ptr %step
  %table = extractvalue { i64, i64, ptr, i64, i64 } %head, 2
  %counters = extractvalue { i64, i64, ptr, i64, i64 } %head, 3
  %count = extractvalue { i64, i64, ptr, i64, i64 } %head, 4
  %pairs = getelementptr i64, ptr %step, i64 5
  %context = load { i64, ptr, ptr, ptr }, ptr %frame
  store { i64, ptr, ptr, ptr } %context, ptr %room
  %arguments = getelementptr i64, ptr %room, i64 5
  call void @gather(ptr %arguments, ptr %frame, ptr %pairs, i64 %count)
  %counters.at = getelementptr i64, ptr %arguments, i64 %count
  br label %clear
clear: ; and the first word of the callee's room, which saves a test
  %n = phi i64 [0, %entry], [%n.next, %clear]
  %word.at = getelementptr i64, ptr %counters.at, i64 %n
  store i64 0, ptr %word.at
  %n.next = add i64 %n, 1
  %cleared = icmp eq i64 %n, %counters
  br i1 %cleared, label %enter, label %clear
enter:
  %result = call i64 @follow(ptr %table, ptr %room, ptr %word.at, i64 0)
  %status = extractvalue { i64, ptr, ptr, ptr } %context, 1
  %inner.at = getelementptr i64, ptr %status, i64 2
  store i64 %result, ptr %inner.at
  %step.next = getelementptr [2 x i64], ptr %pairs, i64 %count
  ret ptr %step.next
}

; Run a table's steps, and return what `run` does. Their `overwrites` count if `may_commit` is 1.
define internal i64 @follow(ptr %steps, ptr %frame, ptr %room, i64 %may_commit) nounwind {
entry:
  %context = load { i64, ptr, ptr, ptr }, ptr %frame
  %status = extractvalue { i64, ptr, ptr, ptr } %context, 1
  %scratch = extractvalue { i64, ptr, ptr, ptr } %context, 2
  %seat = extractvalue { i64, ptr, ptr, ptr } %context, 3
  %watch = getelementptr i64, ptr %seat, i64 48
  %stop.at = getelementptr i64, ptr %watch, i64 1
  %committed.at = getelementptr i64, ptr %watch, i64 2
  br label %fetch
fetch:
  %number = phi i64 [1, %entry], [%number.next, %verify], [%number, %jump]
  %step = phi ptr [%steps, %entry], [%step.next, %verify], [%target, %jump]
  %function = load ptr, ptr %step
  %is_work = icmp ne ptr %function, null
  br i1 %is_work, label %begin, label %end
end: ; of a loop or of the plan. The others do not pay for telling which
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
  %overwrites.at = getelementptr i64, ptr %step, i64 1
  %overwrites = load i64, ptr %overwrites.at
  %commits = and i64 %overwrites, %may_commit
  %committed = load i64, ptr %committed.at
  %committed.now = or i64 %committed, %commits
  store i64 %committed.now, ptr %committed.at
  %is_call = icmp eq ptr %function, inttoptr (i64 1 to ptr)
  br i1 %is_call, label %call, label %launch
call:
  %after.call = call ptr @call(ptr %step, ptr %frame, ptr %room)
  br label %check
launch:
  %head = load [6 x i64], ptr %step
  %tasks = extractvalue [6 x i64] %head, 2
  %chunks = extractvalue [6 x i64] %head, 3
  %bytes = extractvalue [6 x i64] %head, 4
  %count = extractvalue [6 x i64] %head, 5
  %pairs = getelementptr i64, ptr %step, i64 6
  %after.launch = getelementptr [2 x i64], ptr %pairs, i64 %count
  call void @gather(ptr %room, ptr %frame, ptr %pairs, i64 %count)
  %alone = icmp eq i64 %chunks, 1
  br i1 %alone, label %inline, label %shared
inline:
  call void %function(ptr %room, i64 0, i64 %tasks, ptr %scratch, ptr %watch)
  br label %check
shared:
  %job.0 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } poison, ptr %function, 0
  %job.1 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.0, ptr %room, 1
  %job.2 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.1, i64 %tasks, 2
  %job.3 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.2, i64 %chunks, 3
  %job.4 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.3, ptr %scratch, 4
  %job.5 = insertvalue { ptr, ptr, i64, i64, ptr, i64 } %job.4, i64 %bytes, 5
  %job.at = getelementptr i64, ptr %seat, i64 32
  store { ptr, ptr, i64, i64, ptr, i64 } %job.5, ptr %job.at
  call void @share(ptr %seat, i64 %chunks)
  br label %check
check: ; even a call of `poll` would show in a plan of tiny steps
  %step.next = phi ptr [%after.call, %call], [%after.launch, %inline], [%after.launch, %shared]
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

define internal i64 @start(ptr %steps, ptr %frame) nounwind {
  %context = load { i64, ptr, ptr, ptr, i64 }, ptr %frame
  %status = extractvalue { i64, ptr, ptr, ptr, i64 } %context, 1
  %seat = extractvalue { i64, ptr, ptr, ptr, i64 } %context, 3
  %room.slot = extractvalue { i64, ptr, ptr, ptr, i64 } %context, 4
  %room = getelementptr i64, ptr %frame, i64 %room.slot
  %stop.at = getelementptr i64, ptr %seat, i64 49
  store [4 x i64] zeroinitializer, ptr %stop.at
  store [3 x i64] zeroinitializer, ptr %status
  %result = call i64 @follow(ptr %steps, ptr %frame, ptr %room, i64 1)
  ret i64 %result
}

; Returns 0, or the word at which the step whose check failed ends, or -1 if Ctrl-C stopped it.
define i64 @run(ptr %steps, ptr %frame) nounwind {
  call i64 @arrive()
  %result = call i64 @start(ptr %steps, ptr %frame)
  call void @leave()
  ret i64 %result
}
