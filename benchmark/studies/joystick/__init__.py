"""Does knowing the joystick's geometry help WPO?"""
