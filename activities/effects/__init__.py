"""What each activity does with its batch of steps, grouped by what the steps change."""
