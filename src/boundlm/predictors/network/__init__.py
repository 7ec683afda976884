"""Networks: a frozen backbone, and the changes that a message makes to it."""
