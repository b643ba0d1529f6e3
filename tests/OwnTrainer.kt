// The rest of the bindings, for test_mobile.py. It prints "done" if every check holds.

import fedra.*
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.time.Duration

private fun valueOf(tensor: Tensor) = ByteBuffer.wrap(tensor.bytes).order(ByteOrder.LITTLE_ENDIAN).float

private class AddsOne(val interfere: (Task) -> Unit = {}) : Trainer {
    override fun fit(task: Task): Trained {
        interfere(task)
        val bytes = ByteBuffer.allocate(4).order(ByteOrder.LITTLE_ENDIAN).putFloat(valueOf(task.weights["w"]!!) + 1)
        return Trained(mapOf("w" to bytes.array()), Measures(5u, mapOf("loss" to 1.0)))
    }

    override fun evaluate(task: Task) = Measures(2u, mapOf("w" to valueOf(task.weights["w"]!!).toDouble()))
}

private inline fun <reified T> fails(call: () -> Unit) = runCatching(call).let { check(it.exceptionOrNull() is T) { it } }

fun main(arguments: Array<String>) {
    val (home, invitation) = arguments
    val minute = Duration.ofMinutes(1)
    val rude = object : Listener { override fun onEvent(event: Event) = error("a bug in the app") }
    val awake = { Device(home, rude).apply { setConditions(Conditions(true, true, true)) } }
    val device = Device(home, null)
    check(runCatching { device.fetch() }.exceptionOrNull()!!.message!!.contains("call `enrol`"))
    check(device.enrol(invitation) == "phone")
    fails<FedraException.Refused> { Device("$home-2", null).enrol(invitation) }
    fails<FedraException.Other> { device.weights() }
    fails<FedraException.InvalidData> { device.train(Examples.Images(1u, 2u, 2u, ByteArray(3), ByteArray(0)), minute) }

    // The job requires charging, which nobody has reported.
    check(device.trainWith(AddsOne { error("it is not eligible") }, Duration.ofMillis(300)) == Outcome.OutOfTime)
    device.withdraw()
    check(device.trainWith(AddsOne(), minute) == Outcome.Withdrawn)
    println("withdrawn")
    readln()
    device.resume()

    fun stopsIn(round: UInt, stop: (Device) -> Unit, expected: Outcome) {
        val own = awake()
        var asked = 0L
        val outcome = own.trainWith(AddsOne { task ->
            if (task.round >= round) {
                asked = System.nanoTime()
                stop(own)
                while (!task.cancellation.isCancelled()) Thread.sleep(5)
            }
        }, minute)
        check(outcome == expected) { outcome }
        println("stopped in ${(System.nanoTime() - asked) / 1_000_000} ms")
    }
    stopsIn(2u, Device::cancel, Outcome.Cancelled)
    check(device.fetch() == Fetched(1u, false) && valueOf(device.weights()["w"]!!) == 1f)
    stopsIn(3u, Device::pause, Outcome.Paused)
    device.resume()

    var hasThrown = false
    val outcome = awake().trainWith(AddsOne { if (!hasThrown) error("a bug in the trainer".also { hasThrown = true }) }, minute)
    check(outcome == Outcome.Finished(4u, mapOf("w" to 4.0)) && valueOf(device.weights()["w"]!!) == 4f) { outcome }
    println("done")
}
