; Looks for Ctrl-C while a plan runs, and runs no Python code in doing so. A watch is 64-bit words:
;   0  the address of `poll`, by which kernels call it
;   1  whether the plan is to stop
;   2  whether it has begun to overwrite a tensor, and so must finish
;   3  how often the main thread has polled in this plan
;   4  when it is next to ask Python, or 0 if it has not yet read the clock
;   5  the main thread's identifier
;   6  a Python function, written in C, that gives SIGINT's handler
;   7  the default handler. A program's own waits for the plan instead
; A run starts by clearing words 1 to 4.

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)
declare i32 @PyOS_InterruptOccurred()
declare ULONG @PyThread_get_thread_ident()
DECLARE_CLOCK

; In nanoseconds.
define internal i64 @now() nounwind {
  %stamp = alloca i64
  READ_CLOCK
  %now = load i64, ptr %stamp
  ret i64 %now
}

; Only the main thread sees signals.
define internal i1 @may_look(ptr %watch) nounwind {
  %committed.at = getelementptr i64, ptr %watch, i64 2
  %committed = load i64, ptr %committed.at
  %may_stop = icmp eq i64 %committed, 0
  %thread = call ULONG @PyThread_get_thread_ident()
  %main.at = getelementptr i64, ptr %watch, i64 5
  %main = load ULONG, ptr %main.at
  %is_main = icmp eq ULONG %thread, %main
  %both = and i1 %may_stop, %is_main
  ret i1 %both
}

; Whether to stop. Any thread may call it. Only every eighth call gets as far as the clock.
define i1 @poll(ptr %watch) nounwind {
entry:
  %may_look = call i1 @may_look(ptr %watch)
  br i1 %may_look, label %count, label %answer
count:
  %polls.at = getelementptr i64, ptr %watch, i64 3
  %polls = load i64, ptr %polls.at
  %more = add i64 %polls, 1
  store i64 %more, ptr %polls.at
  %turn = and i64 %more, 7
  %is_eighth = icmp eq i64 %turn, 0
  br i1 %is_eighth, label %look, label %answer
look:
  call void @look(ptr %watch)
  br label %answer
answer:
  %stop.at = getelementptr i64, ptr %watch, i64 1
  %stop = load atomic i64, ptr %stop.at monotonic, align 8
  %stopped = icmp ne i64 %stop, 0
  ret i1 %stopped
}

; Ask Python five times a second. That takes the GIL, for which a busy thread makes us wait 5 ms.
define internal void @look(ptr %watch) nounwind {
entry:
  %may_look = call i1 @may_look(ptr %watch)
  br i1 %may_look, label %read, label %exit
read:
  %now = call i64 @now()
  %due.at = getelementptr i64, ptr %watch, i64 4
  %due = load i64, ptr %due.at
  %is_first = icmp eq i64 %due, 0
  br i1 %is_first, label %put_off, label %compare
compare:
  %is_due = icmp sge i64 %now, %due
  br i1 %is_due, label %ask, label %exit
ask:
  %gil = call i32 @PyGILState_Ensure()
  %getter.at = getelementptr i64, ptr %watch, i64 6
  %getter = load ptr, ptr %getter.at
  %handler = call ptr @PyObject_CallNoArgs(ptr %getter)
  call void @Py_DecRef(ptr %handler)
  %default.at = getelementptr i64, ptr %watch, i64 7
  %default = load ptr, ptr %default.at
  %is_default = icmp eq ptr %handler, %default
  br i1 %is_default, label %take, label %release
take:
  %pressed = call i32 @PyOS_InterruptOccurred()
  %stop = zext i32 %pressed to i64
  %stop.at = getelementptr i64, ptr %watch, i64 1
  atomicrmw or ptr %stop.at, i64 %stop monotonic
  br label %release
release:
  call void @PyGILState_Release(i32 %gil)
  br label %put_off
put_off:
  %later = add i64 %now, 200000000
  store i64 %later, ptr %due.at
  br label %exit
exit:
  ret void
}
