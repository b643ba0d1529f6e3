// A worker with the shape of WorkManager's. On Android, extend androidx.work.Worker and return its Result.

import fedra.Conditions
import fedra.Device
import fedra.Event
import fedra.Examples
import fedra.FedraException
import fedra.Listener
import fedra.Outcome
import java.io.File
import java.time.Duration

enum class Result { SUCCESS, RETRY, FAILURE }

class TrainingWorker(home: File, private val invitation: String, private val examples: Examples) : Listener {
    private val device = Device(home.path, this)

    fun doWork(): Result = try {
        device.enrol(invitation)
        // WorkManager runs a worker only while its constraints hold, and stops it when one ends.
        device.setConditions(Conditions(idle = true, charging = true, unmetered = true))
        // It allows ten minutes.
        when (device.train(examples, Duration.ofMinutes(9))) {
            is Outcome.Finished, Outcome.Paused, Outcome.Withdrawn -> Result.SUCCESS
            Outcome.OutOfTime, Outcome.Cancelled -> Result.RETRY
        }
    } catch (error: FedraException) {
        println(error)
        if (error is FedraException.Connection || error is FedraException.Cancelled) Result.RETRY else Result.FAILURE
    }

    fun onStopped() = device.cancel()

    override fun onEvent(event: Event) = println(event)
}
