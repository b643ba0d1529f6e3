// Plays Android's part on the JVM: it runs the worker, and stops it when a line is typed.

import fedra.Device
import fedra.Examples
import java.io.File
import kotlin.concurrent.thread
import kotlin.system.exitProcess

fun main(arguments: Array<String>) {
    val (home, table) = arguments.map(::File)
    val lines = table.readLines().map { it.split(",") }
    val examples = Examples.Table(lines.first(), lines.drop(1))
    val worker = TrainingWorker(home, System.getenv("FEDRA_INVITATION"), examples)
    thread(isDaemon = true) { if (readlnOrNull() != null) worker.onStopped() }

    val result = worker.doWork()
    println(result)
    if (result == Result.SUCCESS) {
        Device(home.path, null).use { device -> device.predict(examples).take(3).forEach(::println) }
    }
    exitProcess(result.ordinal)
}
