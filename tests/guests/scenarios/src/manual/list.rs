// Every manual program. The guest and `tests/e2e/manual.rs` both include this file, each with a macro of its own.
//
// After `:` is the kind of the program's one finding, the actors that it names, and its range of bytes.

programs! {
    frees {
        a_free_under_a_fill_that_finished_unseen: "use-after-free" by "alpha" at 16..48,
        a_free_under_a_gated_send: "use-after-free" by "alpha" at 0..64,
        a_fill_after_a_free: "use-after-free" by "alpha" at 8..24,
        a_remote_read_after_a_free: "use-after-free" by "alpha beta" at 16..48,
        a_second_free_through_another_view: "double-free" by "alpha" at 0..64,
    }
    races {
        two_streams_write: "race" by "alpha" at 32..48,
        one_stream_reads_what_another_writes: "race" by "alpha" at 16..32,
        one_stream_writes_what_another_reads: "race" by "alpha" at 16..32,
        an_event_recorded_too_early: "race" by "alpha" at 0..64,
        a_recv_against_a_fill: "race" by "alpha" at 24..40,
        two_remote_writers: "race" by "beta gamma" at 32..48,
        a_remote_read_against_the_owners_fill: "race" by "alpha beta" at 16..32,
        interleaved_views_that_share_one_element: "race" by "alpha" at 24..28,
    }
    refusals {
        both_wait_for_their_own_send: "deadlock" by "alpha beta",
        both_queue_their_recv_behind_their_send: "deadlock" by "alpha beta",
        three_elements_into_room_for_four: "mismatch" by "alpha beta" at 12..16,
        five_elements_into_room_for_four: "mismatch" by "alpha beta" at 16..20,
        another_dtype_of_the_same_width: "mismatch" by "alpha beta" at 0..16,
        a_remote_read_past_the_end: "out-of-bounds" by "alpha beta" at 48..80,
        a_read_of_a_partly_received_buffer: "uninitialized-read" by "alpha" at 40..64,
        a_remote_read_of_a_partly_written_buffer: "uninitialized-read" by "beta gamma" at 40..64,
        a_send_that_nobody_receives: "unmatched" by "alpha beta" at 0..64,
        a_recv_that_nobody_sends_to: "unmatched" by "alpha beta" at 0..64,
        each_level_refuses_the_tensors_of_the_other,
    }
    order {
        by_one_stream,
        by_an_event_that_a_stream_waits_for,
        by_an_event_that_the_guest_waits_for,
        by_an_event_that_the_guest_sees_done,
        by_an_event_whose_status_the_guest_sees,
        by_the_quiet_of_an_aborted_event,
        by_a_send_and_its_recv,
        by_a_round_trip_that_is_all_queued_ahead,
        by_a_notification,
        by_a_call,
        by_a_result,
        by_the_error_of_a_call,
        by_a_kill,
        by_the_loss_of_a_worker,
        by_the_hand_over_of_a_slot,
        disjoint_columns_need_none,
        reads_need_none,
    }
    traffic {
        strided_views_at_both_ends,
        a_send_to_oneself,
        sends_to_and_from_a_neighbour,
        sends_meet_recvs_as_queued_on_whichever_streams,
        empty_tensors,
        a_large_tensor_by_every_route,
        a_stream_and_a_tensor_dropped_with_work_queued,
        a_ring_of_three,
        ten_thousand_messages,
    }
    launches {
        a_stream_runs_launches_in_its_order,
        a_launch_orders_what_came_before_its_peers,
        a_fill_races_with_a_launch: "race" by "alpha" at 24..40,
        a_stream_runs_collectives_in_its_order,
        a_read_races_with_a_collective: "race" by "alpha" at 24..40,
        a_launch_after_a_free: "use-after-free" by "alpha" at 0..64,
    }
    losses {
        a_send_to_a_peer_that_is_killed,
        a_recv_from_a_peer_that_is_killed,
        a_remote_read_from_a_peer_that_is_killed,
        a_remote_write_to_a_peer_that_is_killed,
        a_send_to_a_worker_that_is_lost,
        a_recv_from_a_worker_that_is_lost,
        a_remote_read_from_a_worker_that_is_lost,
        a_remote_write_to_a_worker_that_is_lost,
        a_failed_stream_stays_failed_and_tells_its_peers,
    }
}
