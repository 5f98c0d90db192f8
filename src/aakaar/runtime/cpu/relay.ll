; Hands the GIL from one caller to the next without putting either to sleep.
;
; A thread that finds the GIL taken sleeps, and waking it takes longer than a small request. So one
; that has finished its plan first spins for a while, if the last to return to Python is still there.
; That is only a guess, since a thread may as well have gone to do something else. Each wait that is
; in vain therefore doubles the number of returns that do not wait.

@in_python = internal global ULONG 0, align 128 ; the last thread to return, until it runs a plan
@returns_to_skip = internal global i64 0
@backoff = internal global i64 0

; The calling thread has let go of the GIL.
define internal void @pass_on() nounwind {
entry:
  %thread = call ULONG @PyThread_get_thread_ident()
  %holder = load atomic ULONG, ptr @in_python monotonic, align 8
  %is_mine = icmp eq ULONG %holder, %thread
  br i1 %is_mine, label %clear, label %exit
clear:
  store atomic ULONG 0, ptr @in_python monotonic, align 8
  br label %exit
exit:
  ret void
}

; It is about to ask for the GIL.
define internal void @take_over() nounwind {
entry:
  %thread = call ULONG @PyThread_get_thread_ident()
  %holder = load atomic ULONG, ptr @in_python monotonic, align 8
  %is_free = icmp eq ULONG %holder, 0
  br i1 %is_free, label %take, label %consider
consider: ; the one in Python needs a core too
  %callers = load atomic i64, ptr @callers monotonic, align 8
  %cores = load i64, ptr @cores
  %has_core = icmp ult i64 %callers, %cores
  %skips = load atomic i64, ptr @returns_to_skip monotonic, align 8
  %is_due = icmp sle i64 %skips, 0
  %waits = and i1 %has_core, %is_due
  br i1 %waits, label %wait, label %skip
skip:
  %fewer = sub i64 %skips, 1
  store atomic i64 %fewer, ptr @returns_to_skip monotonic, align 8
  br label %take
wait:
  %has_won = call i1 @spin_for_turn(ULONG %thread)
  %backoff = load atomic i64, ptr @backoff monotonic, align 8
  %doubled = shl i64 %backoff, 1
  %odd = or i64 %doubled, 1
  %longer = and i64 %odd, 255
  %shorter = lshr i64 %backoff, 1
  %backoff.next = select i1 %has_won, i64 %shorter, i64 %longer
  store atomic i64 %backoff.next, ptr @backoff monotonic, align 8
  %skips.next = select i1 %has_won, i64 0, i64 %longer
  store atomic i64 %skips.next, ptr @returns_to_skip monotonic, align 8
  br label %take
take:
  store atomic ULONG %thread, ptr @in_python monotonic, align 8
  ret void
}

; False if no turn comes in 0.2 ms.
define internal i1 @spin_for_turn(ULONG %thread) nounwind {
entry:
  %start = call i64 @now()
  %deadline = add i64 %start, 200000
  br label %look
look:
  %holder = load atomic ULONG, ptr @in_python monotonic, align 8
  %is_free = icmp eq ULONG %holder, 0
  br i1 %is_free, label %claim, label %wait
claim:
  %swap = cmpxchg ptr @in_python, ULONG 0, ULONG %thread monotonic monotonic
  %won = extractvalue { ULONG, i1 } %swap, 1
  br i1 %won, label %exit, label %wait
wait:
  PAUSE
  %now = call i64 @now()
  %is_patient = icmp slt i64 %now, %deadline
  br i1 %is_patient, label %look, label %exit
exit:
  %has_won = phi i1 [true, %claim], [false, %wait]
  ret i1 %has_won
}
